"""Drops what is a day old and returns its space, in steps between which edits are acknowledged."""

from collections import deque
from collections.abc import Callable

from branchworker.workers.clock import Clock
from branchworker.workers.journal.sql import Connection, marks

RETENTION = 24 * 3600
_ROWS_PER_STEP = 500
_BYTES_PER_STEP = 2**20


class Horizon:
    """The date before which a row is a day old, whatever the calendar has done meanwhile."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offsets: deque[tuple[float, float]] = deque()  # when, and date minus elapsed time

    def now(self) -> float:
        """Each call also notes the date, so call it at the start and at regular times."""
        now, offsets = self._clock.now(), self._offsets
        offsets.append((now, self._clock.wall() - now))
        while len(offsets) > 1 and offsets[1][0] <= now - RETENTION:
            offsets.popleft()
        return now - RETENTION + min(offset for _, offset in offsets)


def step(
    db: Connection, horizon: float, after: int, return_some_space: Callable[[Connection], bool]
) -> int | None:
    """Start with `after` at 0, and pass each result to the next step. None ends the pass."""
    (last,) = db.execute(
        "SELECT max(id) FROM (SELECT id FROM receipts WHERE id > ? ORDER BY id LIMIT ?) AS part",
        (after, _ROWS_PER_STEP),
    ).fetchone()
    if last is not None:
        query = "DELETE FROM receipts WHERE id > ? AND id <= ? AND settled_at < ?"
        db.execute(query, (after, last, horizon))
    dropped, freed = _drop_versions(db, horizon), return_some_space(db)
    more_receipts = last is not None and last - after >= _ROWS_PER_STEP
    return (last or after) if more_receipts or dropped or freed else None


def _drop_versions(db: Connection, horizon: float) -> bool:
    expired = db.execute(
        "SELECT rowid, coalesce(length(content), 0) FROM versions WHERE kept_at < ? LIMIT ?",
        (horizon, _ROWS_PER_STEP),
    ).fetchall()
    rows, total = [], 0
    for row, size in expired:
        rows.append(row)
        if (total := total + size) >= _BYTES_PER_STEP:
            break
    if rows:
        db.execute(f"DELETE FROM versions WHERE rowid IN ({marks(rows)})", rows)
    return bool(rows)
