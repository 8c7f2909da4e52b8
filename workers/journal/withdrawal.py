"""Taking a target's unpublished work off a branch: to discard it, or to move it to another.

The branch's actor must be stopped meanwhile, and no push be under way.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from branchworker.events.edits import (
    ABSENT,
    FILE,
    FROM_FOLDER,
    LANDED,
    OUTDATED,
    REGULAR,
    UNSEEN,
)
from branchworker.workers.journal import (
    appends,
    baseline,
    budgets,
    catalog,
    erasures,
    hidden,
    pending,
)
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.bulk import ROWS_PER_SLICE, slices
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.journal.sql import Connection
from branchworker.workers.submissions import ITEM_OVERHEAD, Policy

EVERY_PATH = b""


class Work(NamedTuple):
    """What is left of one submission."""

    receipt: int
    last: int
    prefix: bytes
    accepted_at: float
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
        "SELECT receipts.id, prefix, accepted_at, kind IN ('atomic', 'resync'), first, last"
        " FROM receipts"
        " JOIN policies ON policies.id = policy WHERE receipts.branch = ? AND settled_at IS NULL"
        " AND receipts.target = ? AND receipts.id > ? ORDER BY last, position",
        (branch, target, since),
    ).fetchall()
    return [
        Work(
            receipt,
            last,
            prefix,
            accepted_at,
            bool(is_whole),
            pending.stored_edits(db, first, last),
        )
        for receipt, prefix, accepted_at, is_whole, first, last in rows
    ]


def forgetting(branch: int, work: list[Work]) -> Iterator[Callable[[Connection], object]]:
    """Slices that drop the kept versions of work that is to be discarded."""

    def forget(db: Connection, edits: list[StoredEdit]) -> None:
        db.executemany(
            "DELETE FROM versions WHERE (branch, path, oid) = (?, ?, ?)",
            [(branch, edit.path, edit.oid) for edit in edits],
        )

    edits = [edit for it in work for edit in it.edits]
    return (partial(forget, edits=edits[part]) for part in slices(it.size for it in edits))


def discard(
    db: Connection, branch: int, target: str, known: list[Work], after: int, now: float
) -> int:
    """What is `known`, and the receipts `after` that. It leaves a large call's rows to be swept."""
    latest = of_target(db, branch, target, after)
    for forget in forgetting(branch, latest):
        forget(db)
    for it in (work := [*known, *latest]):
        if len(it.edits) > ROWS_PER_SLICE:
            hidden.drop(db, it.edits[0].seq or 0, it.last)
        else:
            db.executemany("DELETE FROM edits WHERE seq = ?", [(edit.seq,) for edit in it.edits])
        db.execute(
            "UPDATE receipts SET remaining = 0, status = 'discarded', settled_at = ?"
            " WHERE id = ? AND settled_at IS NULL",
            (now, it.receipt),
        )
    _vacate(db, branch, target, work)
    if work:
        erasures.request(db, branch)
    return sum(it.items for it in work)


def move(
    db: Connection,
    source: int,
    branch: int,
    policy: Policy,
    since: int,
    published_at: Mapping[bytes, float],
) -> int:
    """It goes behind all else on that branch, but may not undo what is newer.

    `published_at` has the last time that each of the target's paths was written there.
    """
    if not (work := of_target(db, source, policy.target, since)):
        return 0
    changed_at = {**published_at, **waiting_changes(db, branch, policy, work[0].receipt)}
    seq = appends.next_seq(db, branch, sum(it.items for it in work)) - 1
    last_change = max(changed_at.values(), default=-math.inf)
    for it in work:
        rows = []
        for number, edit in enumerate(it.edits, seq + 1):
            path = policy.prefix + edit.path.removeprefix(it.prefix)
            flags = edit.flags & ~LANDED
            if max(changed_at.get(key, -math.inf) for key in (path, EVERY_PATH)) >= it.accepted_at:
                flags |= LANDED if flags & FROM_FOLDER else OUTDATED  # a folder has sent it again
            rows.append((number, path, flags, edit.seq))
        db.executemany("UPDATE edits SET seq = ?, path = ?, flags = ? WHERE seq = ?", rows)
        place = (branch, policy.id, catalog.advance(db, branch), seq + 1, seq + it.items)
        db.execute(
            "UPDATE receipts SET branch = ?, policy = ?, position = ?, first = ?, last = ?,"
            f" flags = flags | CASE WHEN prune = 1 AND ? = 1 THEN {OUTDATED} ELSE 0 END"
            " WHERE id = ?",
            (*place, last_change >= it.accepted_at, it.receipt),
        )
        seq += it.items
    budgets.charge(db, [(branch, policy.target, sum(it.cost for it in work))])
    _vacate(db, source, policy.target, work)
    return sum(it.items for it in work)


def waiting_changes(db: Connection, branch: int, policy: Policy, after: int) -> dict[bytes, float]:
    """The paths that the target's later receipts will write on this branch."""
    paths = pending.paths_of(db, branch, policy.target, after)
    if any(prefix == policy.prefix for _, prefix in pending.prunes(db, branch, 0)):
        paths.add(EVERY_PATH)
    return dict.fromkeys(paths, math.inf)


def _vacate(db: Connection, branch: int, target: str, work: list[Work]) -> None:
    """Remove the windows that this has emptied, and let folders find their files unsent."""
    low, high = sequence_range(branch)
    if work:  # the next actor pauses it again if it is still too full
        db.execute("UPDATE branches SET paused = 0 WHERE id = ?", (branch,))
        budgets.refund(db, branch, {target: sum(it.cost for it in work)})
    gone = json.dumps([it.receipt for it in work])
    db.execute(
        "DELETE FROM pending WHERE last BETWEEN ? AND ?"
        " AND (request IS NULL OR request IN (SELECT value FROM json_each(?)))"
        f" AND NOT EXISTS (SELECT 1 FROM edits WHERE seq BETWEEN first AND last AND {VISIBLE})",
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
