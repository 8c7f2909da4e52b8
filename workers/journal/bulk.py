"""Many rows in few statements."""

from collections.abc import Sequence
from itertools import chain
from sqlite3 import Connection

_ROWS_PER_STATEMENT = 100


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
