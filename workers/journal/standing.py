"""What a member needs to know of a branch in order to follow it, or to run its actor."""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import Any, NamedTuple

from branchworker.workers.journal import appends, budgets, catalog
from branchworker.workers.journal.catalog import BranchRecord
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.sql import Connection
from branchworker.workers.submissions import Accepted, Kind, is_joined

_CALL = "position, id, policy, kind, author, message, prune, first, last, accepted_at, unfinished"


class Standing(NamedTuple):
    record: BranchRecord
    backlog: dict[str, int]  # by target
    closed_through: int
    settled_through: int
    oldest_open: int | None  # the position of the first call that has yet to settle


def of_branch(db: Connection, branch: int) -> Standing:
    record = catalog.branch(db, branch)
    closed_through = max(record.closed_through, sequence_range(branch)[0])
    oldest = db.execute(
        "SELECT position FROM receipts WHERE branch = ? AND settled_at IS NULL"
        " ORDER BY last, position LIMIT 1",
        (branch,),
    ).fetchone()
    if oldest is None:  # so nothing waits
        return Standing(record, {}, closed_through, closed_through, None)
    settled_through = appends.settled_through(db, branch)
    return Standing(record, budgets.costs(db, branch), closed_through, settled_through, oldest[0])


def unclosed(db: Connection, standing: Standing) -> list[Accepted]:
    """The calls that no closed window covers yet. Each is dated by the calendar."""
    if standing.oldest_open is None:
        return []
    branch = standing.record.id
    low, high = sequence_range(branch)
    rows = db.execute(
        f"SELECT {_CALL} FROM receipts"
        " WHERE branch = :branch AND settled_at IS NULL AND CASE kind WHEN 'save' THEN id NOT IN"
        "  (SELECT request FROM pending WHERE last BETWEEN :low AND :high AND request IS NOT NULL)"
        "  ELSE last > :closed END ORDER BY last, position",
        {"branch": branch, "low": low, "high": high, "closed": standing.closed_through},
    ).fetchall()
    return _calls(db, standing, rows)


def calls_after(db: Connection, standing: Standing, position: int) -> list[Accepted]:
    newest_first = db.execute(
        f"SELECT {_CALL} FROM receipts WHERE branch = ? AND settled_at IS NULL"
        " ORDER BY last DESC, position DESC LIMIT ?",
        (standing.record.id, standing.record.position - position),
    ).fetchall()
    return _calls(db, standing, [row for row in reversed(newest_first) if row[0] > position])


def _calls(db: Connection, standing: Standing, rows: list[Any]) -> list[Accepted]:
    if not rows:
        return []
    policies = catalog.policies(db, standing.record.id)
    edits = db.execute(
        "SELECT seq, author, path, length(content) FROM edits"
        f" WHERE seq BETWEEN ? AND ? AND {VISIBLE} ORDER BY seq",
        (max(min(row[7] for row in rows), standing.closed_through + 1), rows[-1][8]),
    ).fetchall()
    calls, seq = [], itemgetter(0)
    for _, receipt, policy, name, author, message, prune, first, last, at, unfinished in rows:
        sizes = edits[bisect_left(edits, first, key=seq) : bisect_right(edits, last, key=seq)]
        kind = Kind(name)
        events = appends.events_of(sizes, joined=is_joined(kind, (row[2] for row in sizes)))
        events = appends.of_call(kind, author, first, last, events)
        fields = (policies[policy], kind, author, message, bool(prune), events)
        calls.append(Accepted(receipt, *fields, 0, at, bool(unfinished)))
    return calls
