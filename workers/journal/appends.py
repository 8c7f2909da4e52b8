"""Storing a call behind all others of its branch."""

import os
import time
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from operator import itemgetter
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.events.errors import KeyReused
from branchworker.workers.journal import budgets, catalog
from branchworker.workers.journal.bulk import insert_all
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.submissions import (
    Accepted,
    Event,
    Kind,
    Submission,
)

_WINDOWED = (Kind.EDITS, Kind.SCAN)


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


def place(db: Connection, branch: int, submission: Submission) -> Placed:
    """Put the edits behind all others of the branch."""
    first = next_seq(db, branch, submission.items)
    return Placed(first, [insert(db, submission, slice(None), first)])


def insert(db: Connection, submission: Submission, part: slice, first: int) -> list[Event]:
    edits = submission.edits[part]
    insert_all(db, "INSERT INTO edits", [(seq, *edit) for seq, edit in enumerate(edits, first)])
    sizes = [(seq, e.author, e.path, len(e.content)) for seq, e in enumerate(edits, first)]
    return events_of(sizes, joined=submission.is_joined)


def store(
    db: Connection, branch: int, submission: Submission, placed: Placed, accepted_at: float
) -> Appended:
    policy, edits, kind, first = submission.policy, submission.edits, submission.kind, placed.first
    last, position = first + submission.items - 1, catalog.advance(db, branch)
    # With the time first, the index of these ids grows at one end.
    public_id = f"{time.time_ns() >> 20:x}-{os.urandom(8).hex()}"
    described = (submission.author, submission.message, submission.prune)
    receipt = db.execute(
        "INSERT INTO receipts (public_id, branch, policy, target, kind, author, message, prune,"
        " key, digest, first, last, accepted_at, remaining, position, unfinished)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(public_id, branch, policy.id, policy.target, kind.value, *described),
            *(submission.key, submission.digest, first, last, accepted_at),
            *(len(edits) + (kind not in _WINDOWED), position, submission.unfinished),
        ),
    ).lastrowid
    assert receipt is not None
    if kind in _WINDOWED and not edits:
        settled = "UPDATE receipts SET status = 'unchanged', settled_at = ? WHERE id = ?"
        db.execute(settled, (accepted_at, receipt))
    if submission.cursor is not None:
        db.execute(
            "UPDATE targets SET cursor = ? WHERE name = ?", (submission.cursor, policy.target)
        )
    events = list(chain.from_iterable(placed.events))
    events = _joined(events) if submission.is_joined else events
    events = of_call(kind, submission.author, first, last, events)
    cost, unfinished = submission.cost, submission.unfinished
    call = Accepted(receipt, policy, kind, *described, events, cost, accepted_at, unfinished)
    backlog = budgets.charge(db, branch, policy.target, cost)
    return Appended(receipt, public_id, position, call, backlog)


def last_seq(db: Connection, branch: int) -> int:
    return _end_of(db, branch)[0]


def next_seq(db: Connection, branch: int, count: int) -> int:
    """The first of `count` free numbers behind all edits of the branch."""
    last, any_hidden = _end_of(db, branch)
    if any_hidden:
        query = "SELECT low, high FROM hidden WHERE high BETWEEN ? AND ? ORDER BY low"
        for low, high in db.execute(query, (last + 1, sequence_range(branch)[1])).fetchall():
            if last + count >= low:
                last = max(last, high)
    return last + 1


def _end_of(db: Connection, branch: int) -> tuple[int, bool]:
    last, any_hidden = db.execute(
        "SELECT max(closed_through, ?, coalesce((SELECT max(last) FROM receipts"
        "  WHERE branch = branches.id AND settled_at IS NULL), 0)), EXISTS (SELECT 1 FROM hidden)"
        " FROM branches WHERE id = ?",
        (sequence_range(branch)[0], branch),
    ).fetchone()
    return last, any_hidden


def find_duplicate(db: Connection, submission: Submission) -> Repeated | None:
    if submission.key is None:
        return None
    row = db.execute(
        "SELECT id, public_id, digest FROM receipts WHERE target = ? AND key = ?",
        (submission.policy.target, submission.key),
    ).fetchone()
    if row is None:
        return None
    if row[2] != submission.digest:
        raise KeyReused(f"the key {submission.key!r} was already used for different edits")
    return Repeated(row[0], row[1])


def settled_through(db: Connection, branch: int) -> int:
    low, high = sequence_range(branch)
    (through,) = db.execute(
        "SELECT coalesce((SELECT first - 1 FROM pending WHERE last BETWEEN ? AND ?"
        " ORDER BY last LIMIT 1), max(closed_through, ?)) FROM branches WHERE id = ?",
        (low, high, low, branch),
    ).fetchone()
    return int(through)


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
