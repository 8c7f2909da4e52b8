"""Storing submissions, and reading back those that no closed window covers yet."""

import os
import time
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from operator import itemgetter
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.events.errors import KeyReused
from branchworker.workers.journal import catalog
from branchworker.workers.journal.bulk import insert_all
from branchworker.workers.journal.database import sequence_range
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.submissions import (
    ITEM_OVERHEAD,
    Accepted,
    Event,
    Kind,
    Submission,
    is_joined,
)

_WINDOWED = (Kind.EDITS, Kind.SCAN)


class Stored(NamedTuple):
    receipt: int
    public_id: str
    events: list[Event] | None  # None when the key had been seen, and nothing was stored


class Recovered(NamedTuple):
    """All that a branch's rules need to carry on."""

    closed_through: int
    settled_through: int
    last_seq: int
    backlog: dict[str, int]  # by target
    paused: bool
    suspended: bool
    unclosed: list[Accepted]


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
    return _events(sizes, joined=submission.is_joined)


def store(
    db: Connection, branch: int, submission: Submission, placed: Placed, accepted_at: float
) -> Stored:
    policy, edits, kind, first = submission.policy, submission.edits, submission.kind, placed.first
    last = first + submission.items - 1
    # With the time first, the index of these ids grows at one end.
    public_id = f"{time.time_ns() >> 20:x}-{os.urandom(8).hex()}"
    receipt = db.execute(
        "INSERT INTO receipts (public_id, branch, policy, target, kind, author, message, prune,"
        " key, digest, first, last, accepted_at, remaining)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            public_id, branch, policy.id, policy.target, kind.value, submission.author,
            submission.message, submission.prune, submission.key,
            submission.digest,
            first, last, accepted_at, len(edits) + (kind not in _WINDOWED),
        ),
    ).lastrowid  # fmt: skip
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
    return Stored(receipt, public_id, _of_call(kind, submission.author, first, last, events))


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


def find_duplicate(db: Connection, submission: Submission) -> Stored | None:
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
    return Stored(row[0], row[1], None)


def recover(db: Connection, branch: int, now: float, wall: float) -> Recovered:
    """Work keeps its age, so an old save cannot claim a window that opens after the restart."""
    low, high = sequence_range(branch)
    record = catalog.branch(db, branch)
    closed_through = max(record.closed_through, low)
    policies = catalog.policies(db, branch)
    unclosed = []
    for receipt, policy, kind, author, message, prune, first, last, accepted_at in db.execute(
        "SELECT id, policy, kind, author, message, prune, first, last, accepted_at FROM receipts"
        " WHERE branch = :branch AND settled_at IS NULL AND CASE kind WHEN 'save' THEN id NOT IN"
        "  (SELECT request FROM pending WHERE last BETWEEN :low AND :high AND request NOT NULL)"
        "  ELSE last > :closed END ORDER BY first, id",
        {"branch": branch, "low": low, "high": high, "closed": closed_through},
    ).fetchall():
        sizes = db.execute(
            "SELECT seq, author, path, length(content) FROM edits"
            " WHERE seq BETWEEN ? AND ? ORDER BY seq",
            (max(first, closed_through + 1), last),
        ).fetchall()
        events = _events(sizes, joined=is_joined(Kind(kind), (row[2] for row in sizes)))
        events = _of_call(Kind(kind), author, first, last, events)
        at = now - max(wall - accepted_at, 0)
        unclosed.append(
            Accepted(receipt, policies[policy], Kind(kind), author, message, prune, events, 0, at)
        )
    return Recovered(
        closed_through=closed_through,
        settled_through=settled_through(db, branch),
        last_seq=last_seq(db, branch),
        backlog=backlog(db, branch),
        paused=record.health.paused,
        suspended=record.suspended,
        unclosed=unclosed,
    )


def backlog(db: Connection, branch: int) -> dict[str, int]:
    """What each target's unpublished work costs. An empty commit of its own is an item too."""
    rows = db.execute(
        "SELECT target, total(coalesce(length(content), 0) + ?)"
        f" FROM receipts LEFT JOIN edits ON seq BETWEEN first AND last AND {VISIBLE}"
        " WHERE branch = ? AND settled_at IS NULL AND kind != 'save' GROUP BY target",
        (ITEM_OVERHEAD, branch),
    )
    return {target: int(cost) for target, cost in rows}


def settled_through(db: Connection, branch: int) -> int:
    low, high = sequence_range(branch)
    (through,) = db.execute(
        "SELECT coalesce((SELECT first - 1 FROM pending WHERE last BETWEEN ? AND ? LIMIT 1),"
        " max(closed_through, ?)) FROM branches WHERE id = ?",
        (low, high, low, branch),
    ).fetchone()
    return int(through)


def _events(sizes: Sequence[tuple[int, str, bytes, int]], *, joined: bool) -> list[Event]:
    events = [(editor, seq, seq, len(path) + size) for seq, editor, path, size in sizes]
    return _joined(events) if joined else list(map(Event._make, events))


def _joined(events: Iterable[tuple[str, int, int, int]]) -> list[Event]:
    runs = [(author, list(run)) for author, run in groupby(events, itemgetter(0))]
    return [Event(author, run[0][1], run[-1][2], sum(it[3] for it in run)) for author, run in runs]


def _of_call(kind: Kind, author: str, first: int, last: int, events: list[Event]) -> list[Event]:
    if kind is Kind.SAVE or kind in _WINDOWED:
        return events
    return [Event(author, first, last, 0)]
