"""What the journal knows of each call's outcome."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from branchworker.events.outcomes import Conflict, Outcome
from branchworker.workers.journal.sql import Connection


class Fate(NamedTuple):
    branch: int
    outcome: Outcome | None  # None until it has settled


def find(db: Connection, public_id: str) -> tuple[int, str] | None:
    """Its number and its target."""
    query = "SELECT id, target FROM receipts WHERE public_id = ?"
    row: tuple[int, str] | None = db.execute(query, (public_id,)).fetchone()
    return row


def fates(db: Connection, numbers: Collection[int]) -> dict[int, Fate]:
    rows = db.execute(
        "SELECT id, branch, settled_at, status, commit_id, conflicts, reason FROM receipts"
        " WHERE id IN (SELECT value FROM json_each(?))",
        (json.dumps(list(numbers)),),
    )
    return {row[0]: Fate(row[1], None if row[2] is None else _outcome(*row[3:])) for row in rows}


def settle_without_window(db: Connection, branch: int, saves: list[int], now: float) -> None:
    db.executemany(
        "UPDATE receipts SET remaining = 0, status = 'no_window', settled_at = ?"
        " WHERE branch = ? AND id = ? AND settled_at IS NULL",
        [(now, branch, receipt) for receipt in saves],
    )


def _outcome(status: Any, commit: str | None, conflicts: str | None, reason: str | None) -> Outcome:
    found = tuple(Conflict(*conflict) for conflict in json.loads(conflicts)) if conflicts else ()
    return Outcome(status, commit, found, reason)
