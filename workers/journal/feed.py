"""How members hear of each other: a row for each branch that one has changed, and each notice.

On SQLite, a member that is alone writes none.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from branchworker.workers.journal.bulk import with_values
from branchworker.workers.journal.sql import Connection

_KEPT_FOR = 60.0
_TRIM_EVERY = 64


class News(NamedTuple):
    through: int
    branches: set[int]
    notices: list[str]
    has_gap: bool  # the reader was away for so long that some of it is gone


def post_changes(db: Connection, member: int, branches: Iterable[int]) -> tuple[int, float] | None:
    """Return the last row's id and time."""
    return _post(db, member, [(branch, None) for branch in branches])


def post_notice(db: Connection, member: int, notice: str) -> None:
    _post(db, member, [(None, notice)])


def newest(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM feed").fetchone()[0])


def clear(db: Connection) -> None:
    """Only while no other member is there."""
    db.execute("DELETE FROM feed")


def news(db: Connection, member: int, after: int) -> News:
    query = "SELECT id, member, branch, notice FROM feed WHERE id > ? ORDER BY id"
    rows = db.execute(query, (after,)).fetchall()
    theirs = [row for row in rows if row[1] != member]
    return News(
        rows[-1][0] if rows else after,
        {branch for _, _, branch, _ in theirs if branch is not None},
        [notice for *_, notice in theirs if notice is not None],
        bool(rows) and rows[0][0] > after + 1,
    )


def _post(
    db: Connection, member: int, items: list[tuple[int | None, str | None]]
) -> tuple[int, float] | None:
    """Numbered here, since a sequence leaves gaps, and a gap means that news is missing."""
    if not items:
        return None
    now, before = time.time(), newest(db)
    rows = [(number, member, *item, now) for number, item in enumerate(items, before + 1)]
    with_values(db, "INSERT INTO feed {values}", rows)
    if (before + len(rows)) // _TRIM_EVERY > before // _TRIM_EVERY:
        db.execute(
            "DELETE FROM feed WHERE id <"
            " (SELECT id FROM feed WHERE posted_at >= ? ORDER BY id LIMIT 1)",
            (now - _KEPT_FOR,),
        )
    return before + len(rows), now
