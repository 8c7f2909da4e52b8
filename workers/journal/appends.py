"""Storing calls behind all others of their branch. Many take no more statements than one."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from branchworker.events.edits import Edit
from branchworker.events.errors import KeyReused
from branchworker.workers.journal import budgets
from branchworker.workers.journal.bulk import slices, with_values
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.sql import Connection, marks
from branchworker.workers.submissions import Accepted, Event, Kind, Submission

MOST_TOGETHER = 64

_WINDOWED = (Kind.EDITS, Kind.SCAN)
_CONTENT = 1 + Edit._fields.index("content")  # in a row, which begins with its number


class Appended(NamedTuple):
    receipt: int
    public_id: str
    position: int
    call: Accepted
    backlog: int  # the target's, with this call


class Repeated(NamedTuple):
    """The call's key had been seen, so nothing was stored."""

    receipt: int
    public_id: str


class Placed(NamedTuple):
    """A call's rows, which have no receipt yet."""

    first: int
    events: Sequence[list[Event]]  # of each slice


class Call(NamedTuple):
    branch: int
    submission: Submission
    wall: Callable[[], float]
    placed: Placed | None = None  # a large call's edits are stored already

    def __call__(self, db: Connection) -> Appended | Repeated:
        if isinstance(result := store_all(db, [self])[0], KeyReused):
            raise result
        return result


class _End(NamedTuple):
    """Of a branch's order."""

    last: int
    position: int
    any_hidden: bool


_Key = tuple[str, str]  # a target, and one of its idempotency keys


def store_all(db: Connection, calls: Sequence[Call]) -> list[Appended | Repeated | KeyReused]:
    """In this order. A call whose key has been seen, even among these, stores nothing."""
    seen = _seen_keys(db, [it.submission for it in calls])
    new, keys = {}, set(seen)
    for number, call in enumerate(calls):
        if (key := _key_of(call.submission)) is None or key not in keys:
            new[number] = call
            keys.add(key)
    stored = dict(zip(new, _store(db, list(new.values())), strict=True)) if new else {}
    for number, it in stored.items():
        submission = new[number].submission
        if (key := _key_of(submission)) is not None:
            seen[key] = it.receipt, it.public_id, submission.digest
    return [
        stored.get(number) or _repeat_of(call.submission, seen[_key_of(call.submission)])
        for number, call in enumerate(calls)
    ]


def find_duplicate(db: Connection, submission: Submission) -> Repeated | None:
    for earlier in _seen_keys(db, [submission]).values():
        if isinstance(found := _repeat_of(submission, earlier), KeyReused):
            raise found
        return found
    return None


def insert(db: Connection, submission: Submission, part: slice, first: int) -> list[Event]:
    rows: list[tuple[Any, ...]] = []
    events = _number(submission, part, first, rows)
    _insert_edits(db, rows)
    return events


def last_seq(db: Connection, branch: int) -> int:
    return _ends_of(db, [branch])[branch].last


def next_seq(db: Connection, branch: int, count: int) -> int:
    return _next_after(db, branch, _ends_of(db, [branch])[branch], count)


def _store(db: Connection, calls: Sequence[Call]) -> list[Appended]:
    counts: dict[int, int] = {}
    for call in calls:
        counts[call.branch] = counts.get(call.branch, 0) + 1
    ends = _ends_of(db, list(counts))
    edits: list[tuple[Any, ...]] = []
    receipts, accepted = [], []
    for branch, submission, wall, placed in calls:
        policy, kind, end, now = submission.policy, submission.kind, ends[branch], wall()
        if placed is None:
            first = _next_after(db, branch, end, submission.items)
            events = _number(submission, slice(None), first, edits)
        else:
            first, events = placed.first, list(chain.from_iterable(placed.events))
            events = _joined(events) if submission.is_joined else events
        last, position = first + submission.items - 1, end.position + 1
        remaining = len(submission.edits) + (kind not in _WINDOWED)
        ends[branch] = _End(max(last, end.last), position, end.any_hidden)
        # With the time first, the index of these ids grows at one end.
        public_id = f"{time.time_ns() >> 20:x}-{os.urandom(8).hex()}"
        described = (submission.author, submission.message, submission.prune)
        receipts.append(
            (
                *(public_id, branch, policy.id, policy.target, kind.value, *described),
                *(submission.key, submission.digest, first, last, now, remaining, position),
                *(submission.unfinished, *((None, None) if remaining else ("unchanged", now))),
            )
        )
        events = of_call(kind, submission.author, first, last, events)
        fields = (policy, kind, *described, events, submission.cost, now, submission.unfinished)
        accepted.append((public_id, position, fields))
    _insert_edits(db, edits)
    numbers = dict(with_values(db, _INSERT_RECEIPTS, receipts))
    for count in set(counts.values()):
        branches = [branch for branch, it in counts.items() if it == count]
        query = f"UPDATE branches SET position = position + ? WHERE id IN ({marks(branches)})"
        db.execute(query, (count, *branches))
    submissions = [it.submission for it in calls]
    if cursors := {it.policy.target: it.cursor for it in submissions if it.cursor is not None}:
        with_values(db, _SET_CURSORS, list(cursors.items()))
    charges = [(it.branch, it.submission.policy.target, it.submission.cost) for it in calls]
    return [
        Appended(numbers[public_id], public_id, position, Accepted(numbers[public_id], *it), total)
        for (public_id, position, it), total in zip(
            accepted, budgets.charge(db, charges), strict=True
        )
    ]


_INSERT_RECEIPTS = (
    "INSERT INTO receipts (public_id, branch, policy, target, kind, author, message, prune, key,"
    " digest, first, last, accepted_at, remaining, position, unfinished, status, settled_at)"
    " {values} RETURNING public_id, id"
)
_SET_CURSORS = "UPDATE targets SET cursor = column2 FROM ({values}) AS given WHERE name = column1"


def _insert_edits(db: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    """Many calls' files together could pass 1 GiB, at which PostgreSQL drops the connection."""
    for part in slices(len(row[_CONTENT]) for row in rows):
        with_values(db, "INSERT INTO edits {values}", rows[part])


def _number(submission: Submission, part: slice, first: int, rows: list[Any]) -> list[Event]:
    """Add these edits to `rows`."""
    edits = submission.edits[part]
    rows += [(seq, *edit) for seq, edit in enumerate(edits, first)]
    sizes = [(seq, e.author, e.path, len(e.content)) for seq, e in enumerate(edits, first)]
    return events_of(sizes, joined=submission.is_joined)


def _next_after(db: Connection, branch: int, end: _End, count: int) -> int:
    """The first of `count` free numbers behind all edits of the branch."""
    last = end.last
    if end.any_hidden:
        query = "SELECT low, high FROM hidden WHERE high BETWEEN ? AND ? ORDER BY low"
        for low, high in db.execute(query, (last + 1, sequence_range(branch)[1])).fetchall():
            if last + count >= low:
                last = max(last, high)
    return last + 1


def _ends_of(db: Connection, branches: Sequence[int]) -> dict[int, _End]:
    rows = db.execute(
        "SELECT id, closed_through, (SELECT max(last) FROM receipts"
        "  WHERE branch = branches.id AND settled_at IS NULL), position,"
        f" EXISTS (SELECT 1 FROM hidden) FROM branches WHERE id IN ({marks(branches)})",
        branches,
    )
    return {
        branch: _End(max(closed, last or 0, sequence_range(branch)[0]), position, any_hidden)
        for branch, closed, last, position, any_hidden in rows
    }


def _key_of(submission: Submission) -> _Key | None:
    return None if submission.key is None else (submission.policy.target, submission.key)


def _seen_keys(db: Connection, submissions: Sequence[Submission]) -> dict[_Key | None, Any]:
    if not (keyed := [it for it in submissions if it.key is not None]):
        return {}
    targets, keys = {it.policy.target for it in keyed}, {it.key for it in keyed}
    rows = db.execute(
        "SELECT target, key, id, public_id, digest FROM receipts"
        f" WHERE target IN ({marks(targets)}) AND key IN ({marks(keys)}) AND key IS NOT NULL",
        (*targets, *keys),
    )
    return {row[:2]: row[2:] for row in rows}


def _repeat_of(submission: Submission, earlier: tuple[int, str, str]) -> Repeated | KeyReused:
    if earlier[2] != submission.digest:
        return KeyReused(f"the key {submission.key!r} was already used for different edits")
    return Repeated(*earlier[:2])


def settled_through(db: Connection, branch: int) -> int:
    low, high = sequence_range(branch)
    (through,) = db.execute(
        "SELECT coalesce((SELECT first - 1 FROM pending WHERE last BETWEEN ? AND ?"
        " ORDER BY last LIMIT 1), closed_through) FROM branches WHERE id = ?",
        (low, high, branch),
    ).fetchone()
    return max(int(through), low)


def events_of(sizes: Sequence[tuple[int, str, bytes, int]], *, joined: bool) -> list[Event]:
    events = [(editor, seq, seq, len(path) + size) for seq, editor, path, size in sizes]
    return _joined(events) if joined else list(map(Event._make, events))


def _joined(events: Iterable[tuple[str, int, int, int]]) -> list[Event]:
    runs = [(author, list(run)) for author, run in groupby(events, itemgetter(0))]
    return [Event(author, run[0][1], run[-1][2], sum(it[3] for it in run)) for author, run in runs]


def of_call(kind: Kind, author: str, first: int, last: int, events: list[Event]) -> list[Event]:
    if kind is Kind.SAVE or kind in _WINDOWED:
        return events
    return [Event(author, first, last, 0)]
