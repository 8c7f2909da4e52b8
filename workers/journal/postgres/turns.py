"""Members write one at a time, so that ids commit in order and every check sees all before it."""

from branchworker.workers.journal.members import SILENT_AFTER
from branchworker.workers.journal.postgres.members import SILENCE
from branchworker.workers.journal.sql import Connection

_TURN = "1651667310, 1"  # any two numbers that other programs are unlikely to lock
_MEMBERS_LOCK = "locktype = 'advisory' AND objsubid = 1"
_MEMBER = "(classid::bigint << 32 | objid::bigint)"


def taking(member: int) -> str:
    """Begins a transaction. The lock on the member's id only shows whose it is.

    Each commit is synced, since members outlive a crash of the database and remember what it said.
    """
    return (
        "BEGIN ISOLATION LEVEL READ COMMITTED;"
        " SELECT set_config('lock_timeout', '30s', true), set_config('jit', 'off', true),"
        " set_config('idle_in_transaction_session_timeout', '8s', true),"
        " set_config('synchronous_commit',"
        "  replace(current_setting('synchronous_commit'), 'off', 'on'), true),"
        f" pg_advisory_xact_lock_shared({member:d}), pg_advisory_xact_lock({_TURN})"
    )


def end_those_of_the_silent(db: Connection) -> None:
    """A member that is frozen or cut off would keep the turn, or get it next."""
    db.execute(
        f"SELECT pg_terminate_backend(pid) FROM members JOIN pg_locks ON id = {_MEMBER}"
        f" WHERE {_MEMBERS_LOCK} AND {SILENCE} > ?",
        (SILENT_AFTER,),
    )


def end_lost_one(db: Connection, member: int) -> None:
    """The server may not know that a connection is gone, and no other member ends a live one's."""
    db.execute(
        f"SELECT pg_terminate_backend(pid) FROM pg_locks WHERE {_MEMBERS_LOCK} AND {_MEMBER} = ?",
        (member,),
    )
