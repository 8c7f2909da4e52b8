"""What was defined over HTTP: targets, remotes, and the digests of tokens.

Each change gets a new revision, and a deletion keeps its row, so that a member can ask for
all that has changed since it last looked.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from branchworker.events.errors import BranchworkerError
from branchworker.workers.journal import catalog
from branchworker.workers.journal.sql import Connection

_INTO = "INTO definitions (name, settings, token_sha256) VALUES (?, ?, ?)"


class Definition(NamedTuple):
    name: str
    settings: str | None = None  # JSON; None once it has been deleted
    token_sha256: str | None = None  # of a generated token


class Outdated(BranchworkerError):
    """Another member has stored a change first."""


def store(
    db: Connection,
    known: int,
    changed: Sequence[Definition],
    forgotten: Sequence[str] = (),
    moved: Sequence[str] = (),
) -> int:
    """Only on top of revision `known`, since rules span names. Return the new one."""
    if revision(db) != known:
        raise Outdated("the definitions have changed meanwhile")
    for definition in changed:
        db.execute("DELETE FROM definitions WHERE name = ?", (definition.name,))
        db.execute(f"INSERT {_INTO}", definition)
    for name in forgotten:
        catalog.forget_target(db, name)
    catalog.forget_progress(db, moved)
    return revision(db)


def adopt(db: Connection, definitions: Iterable[Definition]) -> None:
    """What the journal already says of a name stands, so this may be repeated."""
    db.executemany(f"INSERT {_INTO} ON CONFLICT (name) DO NOTHING", definitions)


def revision(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(revision), 0) FROM definitions").fetchone()[0])


def changed_after(db: Connection, known: int) -> tuple[int, list[Definition]]:
    """With the newest revision."""
    query = (
        "SELECT name, settings, token_sha256 FROM definitions WHERE revision > ? ORDER BY revision"
    )
    return revision(db), list(map(Definition._make, db.execute(query, (known,))))
