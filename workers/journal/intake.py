"""Storing submissions, and reading back those that no closed window covers yet."""

import hashlib
import os
import time
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.events.errors import KeyReused
from branchworker.events.paths import ATTRIBUTES
from branchworker.workers.journal import catalog
from branchworker.workers.journal.bulk import insert_all
from branchworker.workers.journal.database import sequence_range
from branchworker.workers.submissions import ITEM_OVERHEAD, Accepted, Event, Kind, Submission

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


def store(db: Connection, branch: int, submission: Submission, accepted_at: float) -> Stored:
    """Store the edits behind all others of the branch."""
    policy, edits, kind = submission.policy, submission.edits, submission.kind
    first = last_seq(db, branch) + 1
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
            None if submission.key is None else _digest(submission),
            first, last, accepted_at, len(edits) + (kind not in _WINDOWED),
        ),
    ).lastrowid  # fmt: skip
    assert receipt is not None
    if kind in _WINDOWED and not edits:
        settled = "UPDATE receipts SET status = 'unchanged', settled_at = ? WHERE id = ?"
        db.execute(settled, (accepted_at, receipt))
    insert_all(
        db,
        "INSERT INTO edits",
        [(seq, receipt, *edit) for seq, edit in enumerate(edits, first)],
    )
    if submission.cursor is not None:
        db.execute(
            "UPDATE targets SET cursor = ? WHERE name = ?", (submission.cursor, policy.target)
        )
    sizes = [(seq, e.author, e.path, len(e.content)) for seq, e in enumerate(edits, first)]
    return Stored(receipt, public_id, _events(kind, submission.author, first, last, sizes))


def last_seq(db: Connection, branch: int) -> int:
    (last,) = db.execute(
        "SELECT max(closed_through, ?, coalesce((SELECT max(last) FROM receipts"
        "  WHERE branch = branches.id AND settled_at IS NULL), 0)) FROM branches WHERE id = ?",
        (sequence_range(branch)[0], branch),
    ).fetchone()
    return int(last)


def find_duplicate(db: Connection, submission: Submission) -> Stored | None:
    if submission.key is None:
        return None
    row = db.execute(
        "SELECT id, public_id, digest FROM receipts WHERE target = ? AND key = ?",
        (submission.policy.target, submission.key),
    ).fetchone()
    if row is None:
        return None
    if row[2] != _digest(submission):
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
        events = _events(Kind(kind), author, first, last, sizes)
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
        " FROM receipts LEFT JOIN edits ON seq BETWEEN first AND last"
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


def _events(
    kind: Kind, author: str, first: int, last: int, sizes: Sequence[tuple[int, str, bytes, int]]
) -> list[Event]:
    if kind is Kind.SAVE:
        return []
    if kind not in _WINDOWED:
        return [Event(author, first, last, 0)]
    # Apart from the files that it governs, a change of attributes could let one past a filter.
    if kind is Kind.EDITS and not any(path.endswith(ATTRIBUTES) for _, _, path, _ in sizes):
        return [Event(editor, seq, seq, len(path) + size) for seq, editor, path, size in sizes]
    runs = [(editor, list(run)) for editor, run in groupby(sizes, itemgetter(1))]
    return [
        Event(editor, run[0][0], run[-1][0], sum(len(path) + size for _, _, path, size in run))
        for editor, run in runs
    ]


def _digest(submission: Submission) -> str:
    described = (
        submission.kind.value,
        submission.author,
        submission.message,
        submission.prune,
        [(*it[:6], it.expect) if it.expect else it[:6] for it in submission.edits],
    )
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:32]
