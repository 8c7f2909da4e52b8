"""Writes to a clone's index, which the user's own commands may want at the same moment."""

import time
from collections.abc import Collection, Mapping

from branchworker.admission import WorkClass
from branchworker.clones.ledger import Ledger
from branchworker.events.edits import DELETED
from branchworker.workers.commits.tree import Entry
from branchworker.workers.repository import nul_separated

SET_ENTRIES = ["update-index", "-z", "--index-info"]
_ADD_FILES = ["update-index", "--add", "--remove", "--replace", "--ignore-skip-worktree-entries"]
_LOCK_TRIES = 100


def index_info(entries: Mapping[bytes, Entry]) -> bytes:
    """The input of SET_ENTRIES, deletions first."""
    ordered = sorted(entries.items(), key=lambda item: (item[1].mode != DELETED, item[0]))
    return b"".join(b"%o %s\t%s\0" % (mode, oid.encode(), path) for path, (mode, oid) in ordered)


def set_entries(ledger: Ledger, entries: Mapping[bytes, Entry], work: WorkClass) -> None:
    if entries:
        _write(ledger, SET_ENTRIES, entries, index_info(entries), work)


def add_files(ledger: Ledger, paths: Collection[bytes], work: WorkClass) -> None:
    """This gives the index their stamps too, so `git status` need not read them."""
    if paths:
        _write(ledger, [*_ADD_FILES, "-z", "--stdin"], paths, nul_separated(sorted(paths)), work)


def _write(
    ledger: Ledger, command: list[str], paths: Collection[bytes], stdin: bytes, work: WorkClass
) -> None:
    clone = ledger.clone
    for _ in range(_LOCK_TRIES):
        ledger.check_unmoved()  # whoever held the lock may have switched branches
        before = clone.index_stamp()
        result = clone.git(command, work, stdin=stdin, check=False)
        if result.returncode == 0:
            clone.index_rewritten(before, paths)
            return
        if "index.lock" not in result.stderr:
            break
        time.sleep(0.03)
    raise result.error()
