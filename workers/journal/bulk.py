"""Many rows: in few statements, and in slices that hold up other writes only for a moment."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from branchworker.workers.journal.sql import Connection, marks

ROWS_PER_SLICE = 1000
_BYTES_PER_SLICE = 2 * 2**20
_ROWS_PER_STATEMENT = 100


def slices(sizes: Iterable[int], most_rows: int = ROWS_PER_SLICE) -> Iterator[slice]:
    start = end = total = 0
    for end, size in enumerate(sizes, 1):
        total += size
        if total >= _BYTES_PER_SLICE or end - start == most_rows:
            yield slice(start, end)
            start, total = end, 0
    if end > start:
        yield slice(start, end)


def with_values(db: Connection, statement: str, rows: Sequence[tuple[object, ...]]) -> list[Any]:
    """Run it with the rows in place of `{values}`, and return what it gives.

    `executemany` takes a statement for each row, and under load waits for the GIL after each.
    """
    returned = []
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        part = rows[start : start + _ROWS_PER_STATEMENT]
        filled = _filled(statement, len(part), len(part[0]))
        returned += db.execute(filled, list(chain.from_iterable(part))).fetchall()
    return returned


@lru_cache(1024)
def _filled(statement: str, rows: int, columns: int) -> str:
    return statement.format(values="VALUES " + ", ".join([f"({marks(range(columns))})"] * rows))
