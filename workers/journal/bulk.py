"""Many rows: in few statements, and in slices that hold up other writes only for a moment."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from sqlite3 import Connection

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


def insert_all(db: Connection, insert: str, rows: Sequence[tuple[object, ...]]) -> None:
    """`executemany` gives up the GIL for each row, and under load waits to get it back."""
    if not rows:
        return
    one = f"({', '.join('?' * len(rows[0]))})"
    whole = len(rows) - len(rows) % _ROWS_PER_STATEMENT
    for start in range(0, whole, _ROWS_PER_STATEMENT):
        values = list(chain.from_iterable(rows[start : start + _ROWS_PER_STATEMENT]))
        db.execute(f"{insert} VALUES {', '.join([one] * _ROWS_PER_STATEMENT)}", values)
    db.executemany(f"{insert} VALUES {one}", rows[whole:])
