"""The remotes for which something was discarded, until its traces have left each disk."""

from typing import NamedTuple

from branchworker.workers.journal.sql import Connection


class ErasureRequest(NamedTuple):
    id: int  # a later discard gives the remote a new one
    remote: str
    mirror_retired: bool


def request(db: Connection, branch: int) -> None:
    """In the transaction that discards, so that no kill can come between the two."""
    remote = "(SELECT remote FROM branches WHERE id = ?)"
    db.execute(f"DELETE FROM erasures WHERE remote = {remote}", (branch,))
    db.execute(f"INSERT INTO erasures (remote, home) SELECT {remote}, home FROM homes", (branch,))


def requests(db: Connection, home: str) -> list[ErasureRequest]:
    query = "SELECT id, remote, mirror_retired FROM erasures WHERE home = ? ORDER BY id"
    rows = db.execute(query, (home,))
    return [ErasureRequest(number, remote, bool(retired)) for number, remote, retired in rows]


def note_retired(db: Connection, number: int) -> None:
    db.execute("UPDATE erasures SET mirror_retired = 1 WHERE id = ?", (number,))


def forget(db: Connection, numbers: list[int]) -> None:
    db.executemany("DELETE FROM erasures WHERE id = ?", [(it,) for it in numbers])
