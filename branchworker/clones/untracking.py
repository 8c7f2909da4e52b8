"""Files that somebody has ignored and untracked. They leave the branch, and stay on every disk."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from branchworker.admission import WorkClass
from branchworker.clones.clone import Clone
from branchworker.events.edits import ABSENT, REGULAR
from branchworker.events.paths import directories_of
from branchworker.folders.ignores import IGNORE_FILE, check_ignore
from branchworker.system.scratch import ScratchDirectory
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.repository import Repository


def untracked_at(
    clone: Clone, commit: str | None, paths: Collection[bytes], work: WorkClass
) -> set[bytes]:
    """Those that the commit lacks and its own rules ignore, whatever the rules on disk are."""
    if not paths:
        return set()
    with clone.objects() as objects:
        tree = Tree(objects, commit)
        paths = [path for path in paths if tree.entry(path) is None and not clone.unfit(path)]
        directories = {it + b"/" for it in directories_of(paths)}
        found = {it + IGNORE_FILE: tree.file(it + IGNORE_FILE) for it in {b"", *directories}}
    rules = {file: it.oid for file, it in found.items() if it and it.mode in REGULAR}
    if not paths or not rules:
        return set()
    clone.fetch_missing(rules.values(), work)
    with ScratchDirectory(prefix="tmp_", dir=clone.git_dir) as temporary:
        with clone.objects() as objects:
            for file, oid in rules.items():
                copy = Path(temporary, os.fsdecode(file))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(objects[oid].read_raw())
        view = Repository(clone.git_dir, clone.cancel, work_tree=Path(temporary))
        fields = iter(check_ignore(view, paths, work, "--verbose"))
    # Where everything is ignored and files are added by force, a deletion is only a deletion.
    return {
        path[2:]
        for source, _, pattern, path in zip(fields, fields, fields, fields, strict=False)
        if source in rules and not pattern.startswith(b"!") and pattern.strip(b"/*")
    }


def drop_edits(
    clone: Clone, tip: str | None, writes: Sequence[PendingWrite], work: WorkClass
) -> None:
    """Replayed on `tip`, an edit would bring such a file back, or add one that is now ignored."""
    first_bases = {edit.path: edit.base for write in reversed(writes) for edit in write.edits}
    untracked = untracked_at(clone, tip, first_bases, work)
    if new := {path for path in untracked if first_bases[path] == ABSENT}:
        # Added by force, or wanted by rules of their owner's own.
        has_own_rules = any(path.endswith(IGNORE_FILE) for path in first_bases)
        untracked -= new if has_own_rules else untracked_at(clone, writes[0].origin, new, work)
    if untracked:
        for write in writes:
            write.edits = [edit for edit in write.edits if edit.path not in untracked]
