"""Leases: one member at a time runs a branch's actor, and the others ask it to act.

Each change of hands raises the epoch, which the holder's writes check. So a process that wakes
after losing a lease changes nothing.
"""

from collections.abc import Callable
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.events.errors import BranchworkerError
from branchworker.workers.journal import catalog


class Lease(NamedTuple):
    branch: int
    epoch: int


class Overruled(BranchworkerError):
    """The branch is no longer this process's to publish. It says nothing about the remote."""


def check(db: Connection, lease: Lease) -> None:
    query = "SELECT 1 FROM branches WHERE id = ? AND epoch = ?"
    if db.execute(query, lease).fetchone() is None:
        raise Overruled("another process has taken over the branch")


def take(
    db: Connection, branch: int, member: int, is_live: Callable[[int | None], bool], *, ask: bool
) -> Lease | None:
    """None while another member holds it. With `ask`, that one is told to hand it over."""
    query = "SELECT holder, epoch, wanted_by FROM branches WHERE id = ?"
    holder, epoch, wanted_by = db.execute(query, (branch,)).fetchone()
    if holder == member:
        return Lease(branch, epoch)
    if not is_live(holder):
        _give(db, branch, member)
        return Lease(branch, epoch + 1)
    if ask and not is_live(wanted_by):
        db.execute("UPDATE branches SET wanted_by = ? WHERE id = ?", (member, branch))
    return None


def release(db: Connection, branch: int, member: int) -> None:
    """Hand it to whoever has asked for it, or to nobody. Or else stop asking for it."""
    query = "SELECT holder, wanted_by FROM branches WHERE id = ?"
    holder, wanted_by = db.execute(query, (branch,)).fetchone()
    if holder == member:
        _give(db, branch, wanted_by)
    elif wanted_by == member:
        db.execute("UPDATE branches SET wanted_by = NULL WHERE id = ?", (branch,))


def ask_flush(db: Connection, branch: int) -> int:
    """Return its place in the branch's order."""
    position = catalog.advance(db, branch)
    db.execute("UPDATE branches SET flush_asked = ? WHERE id = ?", (position, branch))
    return position


def answer_flush(db: Connection, branch: int, position: int, error: str | None) -> None:
    db.execute(
        "UPDATE branches SET flush_answered = :position, flush_error = :error"
        " WHERE id = :branch AND flush_answered < :position",
        {"position": position, "error": error, "branch": branch},
    )


def _give(db: Connection, branch: int, member: int | None) -> None:
    db.execute(
        "UPDATE branches SET holder = ?, epoch = epoch + 1, wanted_by = NULL WHERE id = ?",
        (member, branch),
    )
