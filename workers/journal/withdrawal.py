"""Taking a target's unpublished work off a branch: to discard it, or to move it to another.

The branch's actor must be stopped meanwhile, and no push be under way.
"""

import json
from collections.abc import Collection
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.events.edits import (
    ABSENT,
    FILE,
    FROM_FOLDER,
    LANDED,
    OUTDATED,
    REGULAR,
    SUPERSEDED,
    UNSEEN,
)
from branchworker.events.outcomes import Outcome
from branchworker.workers.journal import baseline, catalog, intake, pending
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.database import sequence_range
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.journal.receipts import decode_outcome
from branchworker.workers.submissions import ITEM_OVERHEAD, Policy


class Work(NamedTuple):
    """What is left of one submission."""

    receipt: int
    prefix: bytes
    is_whole: bool  # a commit of its own, even with no edit
    edits: list[StoredEdit]

    @property
    def items(self) -> int:
        return max(len(self.edits), self.is_whole)

    @property
    def cost(self) -> int:
        return sum(edit.size for edit in self.edits) + ITEM_OVERHEAD * self.items


def of_target(db: Connection, branch: int, target: str, since: int) -> list[Work]:
    rows = db.execute(
        "SELECT receipts.id, prefix, kind IN ('atomic', 'resync'), first, last FROM receipts"
        " JOIN policies ON policies.id = policy WHERE receipts.branch = ? AND settled_at IS NULL"
        " AND receipts.target = ? AND receipts.id > ? ORDER BY first, receipts.id",
        (branch, target, since),
    ).fetchall()
    return [
        Work(receipt, prefix, bool(is_whole), pending.stored_edits(db, first, last))
        for receipt, prefix, is_whole, first, last in rows
    ]


def discard(db: Connection, branch: int, work: list[Work], now: float) -> list[tuple[int, Outcome]]:
    outcomes = []
    for it in work:
        db.executemany("DELETE FROM edits WHERE seq = ?", [(edit.seq,) for edit in it.edits])
        db.executemany(
            "DELETE FROM versions WHERE (branch, path, oid) = (?, ?, ?)",
            [(branch, edit.path, edit.oid) for edit in it.edits],
        )
        (settled,) = db.execute(
            "UPDATE receipts SET remaining = 0, status = 'discarded', settled_at = ? WHERE id = ?"
            " RETURNING status, commit_id, conflicts, reason",
            (now, it.receipt),
        ).fetchall()
        outcomes.append((it.receipt, decode_outcome(*settled)))
    _vacate(db, branch, work)
    return outcomes


def move(db: Connection, source: int, work: list[Work], branch: int, policy: Policy) -> None:
    """It goes behind what the target has accepted since, which it must not undo."""
    if newer := of_target(db, branch, policy.target, work[-1].receipt):
        paths = {edit.path for it in newer for edit in it.edits}
        supersede(db, branch, policy, None if pending.prunes(db, branch, 0) else paths)
    seq = intake.last_seq(db, branch)
    for it in work:
        db.executemany(
            "UPDATE edits SET seq = ?, path = ?, flags = flags | CASE"
            f" WHEN NOT flags & {SUPERSEDED} THEN 0"
            f" WHEN flags & {FROM_FOLDER} THEN {LANDED} ELSE {OUTDATED} END WHERE seq = ?",
            [
                (position, policy.prefix + edit.path.removeprefix(it.prefix), edit.seq)
                for position, edit in enumerate(it.edits, seq + 1)
            ],
        )
        db.execute(
            "UPDATE receipts SET branch = ?, policy = ?, first = ?, last = ?,"
            f" flags = flags | CASE WHEN flags & {SUPERSEDED} THEN {OUTDATED} ELSE 0 END"
            " WHERE id = ?",
            (branch, policy.id, seq + 1, seq + it.items, it.receipt),
        )
        seq += it.items
    _vacate(db, source, work)


def supersede(db: Connection, branch: int, policy: Policy, paths: Collection[bytes] | None) -> None:
    """The target has written these paths, or all, on `branch`. Mark its older edits elsewhere."""
    for other in catalog.branches_awaited_by(db, policy.target):
        if other == branch:
            continue
        for it in of_target(db, other, policy.target, 0):
            older = [
                edit.seq
                for edit in it.edits
                if paths is None or policy.prefix + edit.path.removeprefix(it.prefix) in paths
            ]
            pending.flag(db, older, SUPERSEDED)
            db.execute(
                "UPDATE receipts SET flags = flags | ? WHERE id = ? AND prune",
                (SUPERSEDED, it.receipt),
            )


def _vacate(db: Connection, branch: int, work: list[Work]) -> None:
    """Remove the windows that this has emptied, and let folders find their files unsent."""
    low, high = sequence_range(branch)
    if work:  # the next actor pauses it again if it is still too full
        db.execute("UPDATE branches SET paused = 0 WHERE id = ?", (branch,))
    gone = json.dumps([it.receipt for it in work])
    db.execute(
        "DELETE FROM pending WHERE last BETWEEN ? AND ?"
        " AND (request IS NULL OR request IN (SELECT value FROM json_each(?)))"
        " AND NOT EXISTS (SELECT 1 FROM edits WHERE seq BETWEEN first AND last)",
        (low, high, gone),
    )
    db.execute(
        "UPDATE pending SET request = NULL"
        " WHERE last BETWEEN ? AND ? AND request IN (SELECT value FROM json_each(?))",
        (low, high, gone),
    )
    db.execute(
        "DELETE FROM attempts WHERE branch = ?"
        " AND NOT EXISTS (SELECT 1 FROM pending WHERE last BETWEEN ? AND ?)",
        (branch, low, high),
    )
    for prefix in {it.prefix for it in work}:
        edits = (edit for it in reversed(work) if it.prefix == prefix for edit in it.edits[::-1])
        first = {it.path.removeprefix(prefix): it for it in edits if it.flags & FROM_FOLDER}
        before = {
            path: Seen(it.mode if it.mode in REGULAR else FILE, it.base, b"")
            for path, it in first.items()
            if it.base is not None and it.base not in (ABSENT, UNSEEN)
        }
        for folder in baseline.folders_of(db, branch, prefix):
            baseline.forget(db, folder, first)
            baseline.remember(db, folder, before)
