"""Ranges of edits that no query sees, so that many rows can come and go in short transactions.

A large call's rows are hidden until the last is stored. Rows that have settled, or whose call came
to nothing, are hidden at once and then swept. A start sweeps whatever a crash has left.
"""

from collections.abc import Callable

from branchworker.workers.journal.bulk import ROWS_PER_SLICE, slices
from branchworker.workers.journal.sql import Connection

VISIBLE = "NOT EXISTS (SELECT 1 FROM hidden WHERE seq BETWEEN low AND high)"
"""For each query of `edits` whose range may span such rows."""


def drop(db: Connection, first: int, last: int) -> None:
    """Leave these edits to `sweep`."""
    db.execute("INSERT INTO hidden (low, high) VALUES (?, ?)", (first, last))


def sweep(db: Connection) -> bool:
    """One slice. False if nothing was left."""
    row = db.execute("SELECT id, low, high FROM hidden WHERE stored IS NULL LIMIT 1").fetchone()
    if row is None:
        return False
    number, low, high = row
    next_rows = "FROM edits WHERE seq BETWEEN ? AND ? ORDER BY seq"
    (sizes,) = db.execute(  # as one row, since each row fetched gives up the GIL
        f"SELECT group_concat(size) FROM (SELECT length(content) AS size {next_rows} LIMIT ?)"
        " AS part",
        (low, high, ROWS_PER_SLICE),
    ).fetchone()
    if sizes is None:
        db.execute("DELETE FROM hidden WHERE id = ?", (number,))
    else:
        count = next(slices(map(int, sizes.split(",")))).stop
        query = f"DELETE FROM edits WHERE seq IN (SELECT seq {next_rows} LIMIT ?)"
        db.execute(query, (low, high, count))
    return True


def abandon(db: Connection, is_live: Callable[[int | None], bool]) -> None:
    """The calls of members that died while storing them."""
    rows = db.execute("SELECT id, member FROM hidden WHERE stored IS NOT NULL").fetchall()
    dead = [(number,) for number, member in rows if not is_live(member)]
    db.executemany("UPDATE hidden SET stored = NULL WHERE id = ?", dead)


def sweep_all(db: Connection) -> None:
    """Only while no other member is there."""
    for number, low, high in db.execute("SELECT id, low, high FROM hidden").fetchall():
        db.execute("DELETE FROM edits WHERE seq BETWEEN ? AND ?", (low, high))
        db.execute("DELETE FROM hidden WHERE id = ?", (number,))
