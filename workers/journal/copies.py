"""Conflict copies that were made here, or that a clone has met. The branch says which remain."""

from collections.abc import Iterable
from typing import NamedTuple

from branchworker.workers.journal.sql import Connection

_MOST_PER_FILE = 16  # for one writer; older ones were replaced, unless somebody has edited them


class Copy(NamedTuple):
    path: bytes
    copy: bytes
    writer: str | None  # a caller's author; empty for a folder; None if it was made elsewhere


def remember(db: Connection, branch: int, made: Iterable[Copy]) -> None:
    for it in made:
        earlier = [old for old in of_path(db, branch, it.path) if old.writer == it.writer]
        others = [old for old in earlier if old.copy != it.copy]
        forget(db, branch, [it, *others[: 1 - _MOST_PER_FILE]])
        db.execute("INSERT INTO copies VALUES (?, ?, ?, ?)", (branch, *it))


def note(db: Connection, branch: int, met: Iterable[tuple[bytes, bytes]]) -> None:
    """Files with their copies, which were made elsewhere unless they are known already."""
    for path, copy in met:
        if all(it.copy != copy for it in of_path(db, branch, path)):
            remember(db, branch, [Copy(path, copy, None)])


def forget(db: Connection, branch: int, ended: Iterable[Copy]) -> None:
    query = "DELETE FROM copies WHERE branch = ? AND path = ? AND copy = ?"
    db.executemany(query, ((branch, it.path, it.copy) for it in ended))


def of_path(db: Connection, branch: int, path: bytes) -> list[Copy]:
    query = "SELECT path, copy, writer FROM copies WHERE branch = ? AND path = ? ORDER BY rowid"
    return list(map(Copy._make, db.execute(query, (branch, path))))


def below(db: Connection, branch: int, prefix: bytes) -> list[Copy]:
    rows = db.execute(
        "SELECT path, copy, writer FROM copies WHERE branch = ? AND path >= ?"
        " AND substr(path, 1, ?) = ? ORDER BY path, rowid",
        (branch, prefix, len(prefix), prefix),
    )
    return list(map(Copy._make, rows))


def may_exist(db: Connection, branch: int, prefix: bytes) -> bool:
    """A clone may have pulled anybody's."""
    (is_clone,) = db.execute("SELECT is_clone FROM branches WHERE id = ?", (branch,)).fetchone()
    return bool(is_clone or below(db, branch, prefix))
