"""Pending writes: storing closed windows and loading them for a publication."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.events.edits import DELETED, KEEP_MODE
from branchworker.events.errors import StateError
from branchworker.events.text import to_bytes, to_text
from branchworker.workers.journal import catalog
from branchworker.workers.journal.bulk import insert_all
from branchworker.workers.journal.database import sequence_range
from branchworker.workers.rules import Closed
from branchworker.workers.submissions import Kind, Policy


class StoredEdit(NamedTuple):
    """An edit without its content, which is in the journal at `seq`, or else in the repository."""

    seq: int | None
    path: bytes
    mode: int
    oid: str
    base: str | None
    flags: int
    size: int

    @property
    def is_void(self) -> bool:
        return self.base == self.oid and bool(self.flags & KEEP_MODE)


@dataclass(slots=True)
class PendingWrite:
    """What becomes one commit, or none if it changes nothing."""

    last: int
    policy: Policy
    author: str
    date: str
    edits: list[StoredEdit]
    kind: Kind = Kind.EDITS
    message: str | None = None
    prune: bool = False
    first_run: dict[bytes, str] | None = None
    partial: bool = False  # holds only some of its window's paths
    refusal: str | None = None  # to be set aside rather than committed
    merged_parents: tuple[str, ...] = ()  # of a user's merge commit that is replayed
    allow_empty: bool = False  # a user's empty commit that is replayed

    @property
    def divisible(self) -> bool:
        return self.kind not in (Kind.ATOMIC, Kind.RESYNC)


def store_closed(
    db: Connection, branch: int, after: int, closed: Sequence[Closed], now: float, wall: float
) -> None:
    """Windows must be stored in order: a gap would hide edits from every later recovery."""
    updated = db.execute(
        "UPDATE branches SET closed_through = ? WHERE id = ? AND max(closed_through, ?) = ?",
        (closed[-1].last, branch, sequence_range(branch)[0], after),
    )
    if updated.rowcount != 1:
        raise StateError("an earlier window could not be stored")
    # In whole seconds, so that a date which stands still is used as it is.
    dates = {at: git_date(wall - int(now - at)) for at in {window.at for window in closed}}
    insert_all(
        db,
        "INSERT INTO pending (last, first, policy, author, date, reason, request)",
        [
            (last, first, policy.id, author, dates[at], str(reason), request and request.receipt)
            for policy, author, first, last, reason, at, request in closed
        ],
    )


def git_date(moment: float) -> str:
    moment = max(moment, 0)
    return f"{int(moment)} {time.strftime('%z', time.localtime(moment))}"


def load(
    db: Connection, branch: int, through: int, *, after: int = 0, most: int = -1
) -> list[PendingWrite]:
    policies = catalog.policies(db, branch)
    rows = db.execute(
        "SELECT pending.last, pending.first, pending.policy, pending.author, date, kind, message,"
        " prune, first_run FROM pending LEFT JOIN receipts ON receipts.id = request"
        " WHERE pending.last BETWEEN ? AND ? ORDER BY pending.last LIMIT ?",
        (max(sequence_range(branch)[0], after + 1), through, most),
    ).fetchall()
    if not rows:
        return []
    writes = [
        PendingWrite(
            last, policies[policy], author, date, [], Kind(kind) if kind else Kind.EDITS, message,
            bool(prune), first_run and {to_bytes(p): b for p, b in json.loads(first_run).items()},
        )
        for last, _, policy, author, date, kind, message, prune, first_run in rows
    ]  # fmt: skip
    remaining = iter(writes)
    write = next(remaining)
    for edit in stored_edits(db, rows[0][1], rows[-1][0]):
        while edit[0] > write.last:  # type: ignore[operator]
            write = next(remaining)
        write.edits.append(edit)
    return writes


def stored_edits(db: Connection, first: int, last: int) -> list[StoredEdit]:
    rows = db.execute(
        "SELECT seq, path, mode, oid, base, flags, length(content) FROM edits"
        " WHERE seq BETWEEN ? AND ?",
        (first, last),
    )
    return list(map(StoredEdit._make, rows))


def of_target(db: Connection, branch: int, target: str) -> list[tuple[bool, list[StoredEdit]]]:
    """Each unsettled submission in order: whether it prunes, and what is left of its edits."""
    rows = db.execute(
        "SELECT prune, first, last FROM receipts"
        " WHERE branch = ? AND settled_at IS NULL AND target = ? ORDER BY first, id",
        (branch, target),
    ).fetchall()
    return [(bool(prune), stored_edits(db, first, last)) for prune, first, last in rows]


def content(db: Connection, seq: int) -> bytes:
    data: bytes = db.execute("SELECT content FROM edits WHERE seq = ?", (seq,)).fetchone()[0]
    return data


def latest_edit(db: Connection, branch: int, path: bytes) -> tuple[int, bytes] | None:
    """The mode and content that unpublished work gives a path, if it touches it."""
    low, high = sequence_range(branch)
    (pruned_at,) = db.execute(
        "SELECT max(first) FROM receipts JOIN policies ON policies.id = policy"
        " WHERE receipts.branch = ? AND settled_at IS NULL AND prune"
        " AND substr(?, 1, length(prefix)) = prefix",
        (branch, path),
    ).fetchone()
    row: tuple[int, bytes] | None = db.execute(
        "SELECT mode, content FROM edits WHERE seq BETWEEN ? AND ? AND path = ?"
        " ORDER BY seq DESC LIMIT 1",
        (pruned_at or low, high, path),
    ).fetchone()
    return (DELETED, b"") if row is None and pruned_at else row


def void(db: Connection, seqs: Sequence[int]) -> None:
    """An edit that is its own base changes nothing, whatever the branch holds."""
    db.executemany(
        "UPDATE edits SET base = oid, flags = flags | ? WHERE seq = ?",
        [(KEEP_MODE, seq) for seq in seqs],
    )


def store_first_run(db: Connection, last: int, changed: dict[bytes, str]) -> None:
    text = json.dumps({to_text(path): base for path, base in changed.items()})
    db.execute("UPDATE pending SET first_run = ? WHERE last = ?", (text, last))
