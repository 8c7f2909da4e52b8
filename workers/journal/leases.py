"""Leases: one member at a time runs a branch's actor, and the others ask it to act.

Each change of hands raises the epoch, which the holder's writes check. So a process that wakes
after losing a lease changes nothing.
"""

import hashlib
from typing import Any, Literal, NamedTuple

from branchworker.events.errors import BranchworkerError
from branchworker.workers.journal import catalog, uses
from branchworker.workers.journal.members import Members
from branchworker.workers.journal.sql import Connection

_MOST_KEPT_TOGETHER = 256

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


def take(db: Connection, branch: int, members: Members, why: Why) -> Lease | None:
    """None while another member holds it, or should publish instead."""
    member, state = members.own, _state(db, branch)
    is_free = state.holder == member or not members.is_live(state.holder)
    # A lease that was handed to this member stays, or a failing favourite would get it back.
    is_vacant = is_free and state.holder != member
    ranking = [member, *sorted(members.peers)]
    if is_vacant and members.spreads:
        ranking = _ranked(members, state.group)
    if why != "borrow" and members.peers:
        chosen = _first_fit(db, branch, members, ranking) or member
        if chosen != member:
            if is_free:
                _give(db, branch, chosen)
            return None
    if is_vacant:
        _give(db, branch, member)
    elif not is_free and why != "publish" and not members.is_live(state.wanted_by):
        _ask(db, branch, member)
    return Lease(branch, state.epoch + is_vacant) if is_free else None


def ask_if_fitter(db: Connection, branch: int, members: Members) -> None:
    """For a member that has just added a target there."""
    state = _state(db, branch)
    if state.holder == members.own or not members.is_live(state.holder):
        return
    ranking = [state.holder, members.own]
    if members.spreads and not state.failures:
        ranking = _ranked(members, state.group)
    if _first_fit(db, branch, members, ranking) == members.own:
        _ask(db, branch, members.own)


def release(db: Connection, branch: int, member: int) -> None:
    """Hand it to whoever has asked for it, or to nobody. Or else stop asking for it."""
    holder, _, wanted_by, *_ = _state(db, branch)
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


class _State(NamedTuple):
    holder: Any
    epoch: int
    wanted_by: int | None
    failures: int
    group: str  # branches that may share a push, and so are best held by one member


def _state(db: Connection, branch: int) -> _State:
    query = "SELECT holder, epoch, wanted_by, failures, remote FROM branches WHERE id = ?"
    *row, remote = db.execute(query, (branch,)).fetchone()
    return _State._make((*row, f"{remote} {branch // _MOST_KEPT_TOGETHER}"))


def _ranked(members: Members, group: str) -> list[int]:
    """Rendezvous hashing: all agree, and a member's coming or going moves only its share."""
    everybody = (members.own, *members.peers)
    return sorted(everybody, key=lambda it: hashlib.sha256(f"{it} {group}".encode()).digest())


def _first_fit(db: Connection, branch: int, members: Members, ranking: list[int]) -> int | None:
    return next((it for it in ranking if members.is_live(it) and uses.is_fit(db, branch, it)), None)


def _ask(db: Connection, branch: int, member: int | None) -> None:
    db.execute("UPDATE branches SET wanted_by = ? WHERE id = ?", (member, branch))


def _give(db: Connection, branch: int, member: int | None) -> None:
    db.execute(
        "UPDATE branches SET holder = ?, epoch = epoch + 1, wanted_by = NULL WHERE id = ?",
        (member, branch),
    )
