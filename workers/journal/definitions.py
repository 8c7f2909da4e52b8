"""The targets that were added over HTTP, with their tokens' digests.

Each change gets a new revision, and a deleted target keeps its row, so that a member can ask for
all that has changed since it last looked.
"""

from collections.abc import Iterable
from typing import NamedTuple

from branchworker.workers.journal.sql import Connection

_INTO = "INTO definitions (name, settings, token_sha256) VALUES (?, ?, ?)"


class Definition(NamedTuple):
    name: str
    settings: str | None = None  # JSON; None once it has been deleted
    token_sha256: str | None = None  # of a generated token


def store(db: Connection, definition: Definition) -> int:
    """Return its revision."""
    db.execute("DELETE FROM definitions WHERE name = ?", (definition.name,))
    return int(db.execute(f"INSERT {_INTO} RETURNING revision", definition).fetchall()[0][0])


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
