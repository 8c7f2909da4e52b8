"""Versions that another writer put on the branch while a write without a base was waiting.

A replay finds them by comparing the branch with the confirmed tip. Settling part of the backlog
moves that tip past them, so those that the rest may yet overwrite are kept among the substitutes.
"""

from collections.abc import Mapping

from branchworker.workers.journal import pending
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.refused import REPLACING
from branchworker.workers.journal.sql import Connection

NO_BASE = ""
"""As the blob of a substitute base: what it leads to is the other writer's version."""


def paths_at_risk(db: Connection, branch: int, after: int) -> list[bytes]:
    low, high = sequence_range(branch)
    rows = db.execute(
        f"SELECT DISTINCT path FROM edits WHERE seq BETWEEN ? AND ? AND base IS NULL AND {VISIBLE}",
        (max(low, after + 1), high),
    )
    return [path for (path,) in rows]


def remember(db: Connection, branch: int, versions: Mapping[bytes, str]) -> None:
    db.executemany(
        f"INSERT INTO substitutes VALUES (?, ?, ?, ?, NULL) {REPLACING}",
        [(branch, path, NO_BASE, oid) for path, oid in versions.items()],
    )


def forget_settled(db: Connection, branch: int) -> None:
    if pending.prunes(db, branch, 0):
        return
    db.execute(
        "DELETE FROM substitutes WHERE branch = ? AND oid = ? AND NOT EXISTS"
        " (SELECT 1 FROM edits WHERE path = substitutes.path"
        f" AND seq BETWEEN ? AND ? AND {VISIBLE})",
        (branch, NO_BASE, *sequence_range(branch)),
    )
