"""Files in our unpublished commits that must not leave the machine after all.

Their owner has ignored or excluded them since, or they are secrets that the upstream has removed.
The commits are replayed without them, and they stay on disk.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

import pygit2

from branchworker.admission import WorkClass
from branchworker.clones import laggards, replay
from branchworker.clones.ledger import Ledger
from branchworker.clones.swap import NOTHING
from branchworker.events.edits import ABSENT, DELETED, FROM_FOLDER
from branchworker.events.errors import BranchworkerError
from branchworker.events.text import listed, to_text
from branchworker.folders import credentials
from branchworker.folders.comparison import Source
from branchworker.folders.retraction import unwanted
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.repository import commit_at


def note_forced(ledger: Ledger, source: Source, new: set[bytes], work: WorkClass) -> None:
    """Before these new files are committed. What `git add --force` took is meant to go out."""
    if new:
        before = laggards.read(_note(ledger)).keys()
        forced = (before - new) | source.ignores.ignored(new & ledger.added, work)
        if forced != before:
            laggards.write(_note(ledger), dict.fromkeys(forced, (NOTHING, NOTHING)))


def due(
    ledger: Ledger, source: Source, unpublished: list[str], tip: str | None, work: WorkClass
) -> set[bytes]:
    """Those that only we have committed, and that the upstream's `tip` lacks."""
    ours = ledger.own_commits()
    first: dict[bytes, StoredEdit] = {}
    written: dict[bytes, str] = {}
    for write in filter(None, map(ours.get, unpublished)):
        for edit in write.edits:
            if edit.flags & FROM_FOLDER and not edit.is_void:
                first.setdefault(edit.path, edit)
                if edit.mode != DELETED:
                    written[edit.path] = edit.oid
    root = os.fsencode(ledger.clone.work_tree) + b"/"
    with ledger.clone.objects() as objects:
        tree = Tree(objects, tip)
        absent = {path for path in written if tree.entry(path) is None}
        new = {path for path in absent if first[path].base == ABSENT}
        found = {
            path
            for path in (absent - new if tip else ())
            if written[path] in objects
            and credentials.kind_of_secret(root + path, objects[written[path]].read_raw())
        }
    found -= source.ignores.allowed(found, work)
    found |= unwanted(source, new, work, forced=laggards.read(_note(ledger)))
    if found:
        with ledger.clone.objects() as objects:
            for commit in unpublished:
                if commit not in ours:
                    found -= _written_by(objects, commit, found)
    return found


def check_possible(
    objects: pygit2.Repository, unpublished: list[str], paths: set[bytes], *, signs: bool
) -> None:
    if replay.needs_merge(objects, unpublished, signs=signs):
        raise BranchworkerError(
            f"unpushed commits have {listed(sorted(map(to_text, paths)))}, now ignored, excluded or"
            " a secret that the remote removed. Taking that out would lose a merge or a signature,"
            " so nothing is pushed: use `git rebase -i`, or publish it all with `git push`"
        )


def apply(
    paths: Collection[bytes],
    writes: Mapping[str, PendingWrite],
    ours: Mapping[str, PendingWrite | None],
) -> None:
    for commit, write in writes.items():
        kept = [edit for edit in write.edits if edit.path not in paths]
        if len(kept) < len(write.edits) and (own := ours.get(commit)) and not own.message:
            write.message = None  # it names the files
        write.edits = kept


def _written_by(objects: pygit2.Repository, commit: str, paths: set[bytes]) -> set[bytes]:
    if replay.is_our_merge(objects, commit):
        return set()
    tree = Tree(objects, commit)
    parents = [Tree(objects, str(it)) for it in commit_at(objects, commit).parent_ids]
    return {
        path
        for path in paths
        if (entry := tree.file(path)) and all(it.file(path) != entry for it in parents)
    }


def _note(ledger: Ledger) -> Path:
    return ledger.journal.state_dir / f"forced-{ledger.folder}.json"
