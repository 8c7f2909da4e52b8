"""Leases: one member at a time runs a branch's actor, and the others ask it to act.

Each change of hands raises the epoch, which the holder's writes check. So a process that wakes
after losing a lease changes nothing.
"""

from collections.abc import Callable
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from branchworker.events.errors import BranchworkerError
from branchworker.workers.journal import catalog, uses

Why = Literal["publish", "relieve", "borrow"]
"""For the last two, its holder is told to hand it over. A borrower publishes nothing."""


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
    db: Connection, branch: int, member: int, is_live: Callable[[int | None], bool], why: Why
) -> Lease | None:
    """None while another member holds it, or is fitter to publish."""
    holder, epoch, wanted_by = _state(db, branch)
    is_free = holder == member or not is_live(holder)
    if why != "borrow" and (fitter := uses.fitter(db, branch, member, is_live)) is not None:
        if is_free:
            _give(db, branch, fitter)
        return None
    if holder == member:
        return Lease(branch, epoch)
    if is_free:
        _give(db, branch, member)
        return Lease(branch, epoch + 1)
    if why != "publish" and not is_live(wanted_by):
        _ask(db, branch, member)
    return None


def ask_if_fitter(
    db: Connection, branch: int, member: int, is_live: Callable[[int | None], bool]
) -> None:
    """For a member that has just added a target."""
    holder, _, _ = _state(db, branch)
    if holder != member and is_live(holder) and uses.fitter(db, branch, holder, is_live):
        _ask(db, branch, member)


def release(db: Connection, branch: int, member: int) -> None:
    """Hand it to whoever has asked for it, or to nobody. Or else stop asking for it."""
    holder, _, wanted_by = _state(db, branch)
    if holder == member:
        _give(db, branch, wanted_by)
    elif wanted_by == member:
        _ask(db, branch, None)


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


def _state(db: Connection, branch: int) -> tuple[Any, int, int | None]:
    query = "SELECT holder, epoch, wanted_by FROM branches WHERE id = ?"
    holder, epoch, wanted_by = db.execute(query, (branch,)).fetchone()
    return holder, epoch, wanted_by


def _ask(db: Connection, branch: int, member: int | None) -> None:
    db.execute("UPDATE branches SET wanted_by = ? WHERE id = ?", (member, branch))


def _give(db: Connection, branch: int, member: int | None) -> None:
    db.execute(
        "UPDATE branches SET holder = ?, epoch = epoch + 1, wanted_by = NULL WHERE id = ?",
        (member, branch),
    )
