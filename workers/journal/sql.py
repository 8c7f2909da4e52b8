"""What the journal's statements run on, and how to write one that both engines take.

They are in SQLite's spelling, and `postgres/dialect.py` lists what it translates. Beyond that: a
flag is 0 or 1 and must be compared, a subquery in FROM has a name, and every row of an answer is
fetched at once, so a query that is read only in part needs a LIMIT.
"""

from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager
from typing import Any, Protocol

NO_LIMIT = 2**62


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...

    def close(self) -> None: ...


class Blob(Protocol):
    def read(self, length: int = ..., /) -> bytes: ...


class Connection(Protocol):
    @property
    def in_transaction(self) -> bool: ...

    @property
    def total_changes(self) -> int: ...

    def execute(self, statement: str, values: Any = ..., /) -> Rows: ...

    def executemany(self, statement: str, rows: Iterable[Any], /) -> object: ...

    def blobopen(
        self, table: str, column: str, row: int, /, *, readonly: bool = ...
    ) -> AbstractContextManager[Blob]: ...

    def rollback(self) -> None: ...


def marks(values: Sized) -> str:
    """For `IN (…)` and rows of VALUES."""
    return ", ".join("?" * len(values))
