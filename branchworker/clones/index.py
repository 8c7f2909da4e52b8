"""A clone's index, which the user's own commands may want to write at the same moment."""

import os
import time
from collections.abc import Collection, Mapping

from branchworker.admission import GitError, WorkClass
from branchworker.clones import skip_marks
from branchworker.clones.clone import Clone
from branchworker.clones.local_branch import LocalBranch
from branchworker.events.edits import DELETED
from branchworker.workers.commits.tree import Entry
from branchworker.workers.repository import nul_separated

SET_ENTRIES = ["update-index", "-z", "--index-info"]
_ADD = ["update-index", "--add", "--replace"]
# Our paths are exact, and a mark that Git added by itself would hide the file's later edits.
_SETTINGS = {"core.ignoreCase": "false", "core.ignoreStat": "false"}
PRIVATE_INDEX = _SETTINGS | {
    "core.splitIndex": "false",  # or writing it may expire the shared part of the user's
    "core.fsmonitor": "false",
}
_LOCK_TRIES = 100
_MARKED_AT_ONCE = 100  # they go in the arguments


def index_info(entries: Mapping[bytes, Entry]) -> bytes:
    """The input of SET_ENTRIES, deletions first."""
    ordered = sorted(sorted(entries), key=lambda path: entries[path].mode != DELETED)
    return b"".join(
        b"%o %s\t%s\0" % (entries[path].mode, entries[path].oid.encode(), path) for path in ordered
    )


def set_entries(
    local: LocalBranch,
    entries: Mapping[bytes, Entry],
    work: WorkClass,
    shielded: Collection[bytes] = (),
) -> None:
    """An entry that the user has marked, as skip-worktree for one, stays so."""
    marked = {**dict.fromkeys(shielded, skip_marks.MARK), **local.frozen}
    marks = {p: mark for p, mark in marked.items() if p in entries and entries[p].mode}
    if plain := {path: entry for path, entry in entries.items() if path not in marks}:
        _write(local, SET_ENTRIES, plain, index_info(plain), work)
    for mark in set(marks.values()):
        paths = [path for path in marks if marks[path] == mark]
        for start in range(0, len(paths), _MARKED_AT_ONCE):
            some = {os.fsdecode(p): entries[p] for p in paths[start : start + _MARKED_AT_ONCE]}
            infos = [
                ("--cacheinfo", f"{mode:o},{oid},{name}") for name, (mode, oid) in some.items()
            ]
            # One command, so that no crash can leave an entry without its mark.
            command = [*_ADD, *(word for info in infos for word in info), f"--{mark}", "--", *some]
            _write(local, command, (), b"", work)


def add_files(local: LocalBranch, entries: Mapping[bytes, Entry], work: WorkClass) -> None:
    """This gives the index their stamps too, so `git status` need not read them."""
    if entries:
        try:
            _write(local, [*_ADD, "-z", "--stdin"], entries, nul_separated(sorted(entries)), work)
        except GitError:  # one is away, if only for the moment of a save
            set_entries(local, entries, work)


def restore_if_missing(local: LocalBranch, work: WorkClass) -> None:
    """Or the first entry that we wrote would leave all other files staged as deleted."""
    if local.head is not None and not local.clone.index_stamp():
        _write(local, ["read-tree", local.head], (), b"", work)


def unlike_head(clone: Clone, work: WorkClass) -> dict[bytes, Entry]:
    """The index's entries for the paths where it differs from HEAD."""
    command = ["diff-index", "--cached", "--raw", "-z", "--no-renames", "HEAD", "--"]
    fields = iter(clone.git(command, work).stdout.split(b"\0"))
    changes = ((facts.split(), path) for facts, path in zip(fields, fields, strict=False))
    return {path: Entry(int(facts[1], 8), facts[3].decode()) for facts, path in changes}


def _write(
    local: LocalBranch, command: list[str], paths: Collection[bytes], stdin: bytes, work: WorkClass
) -> None:
    clone = local.clone
    for _ in range(_LOCK_TRIES):
        local.check_unmoved()  # whoever held the lock may have switched branches
        before = clone.index_stamp()
        result = clone.git(command, work, stdin=stdin, config=_SETTINGS, check=False)
        if result.returncode == 0:
            clone.index_rewritten(before, paths)
            return
        if "index.lock" not in result.stderr:
            break
        time.sleep(0.03)
    raise result.error()
