"""A stopped journal on its way to PostgreSQL: its checks, and the changes to its directory."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self

from branchworker.events.errors import StateError
from branchworker.events.text import printable
from branchworker.workers.journal import homes
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.sqlite import witness
from branchworker.workers.journal.sqlite.file import JournalFile
from branchworker.workers.journal.sqlite.members import RELEASE_LOCK
from branchworker.workers.locks import FileLock

_WITH_PATHS = ("refused", "baseline", "versions", "substitutes", "copies")
_BUSY_CLONE = (
    "SELECT remote FROM branches WHERE is_clone = 1 AND id IN ("
    "SELECT branch FROM receipts WHERE settled_at IS NULL UNION SELECT branch FROM attempts"
    " UNION SELECT branch FROM policies WHERE id IN (SELECT policy FROM refused)) ORDER BY id"
)


class Unfinished(NamedTuple):
    home: str
    destination: str


class Departure:
    """Keeps every process of any release out of the journal, inside a `with` block."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self._file = JournalFile(state_dir)
        self._note = state_dir / homes.MOVING
        self.reading = self._file.reading

    def __enter__(self) -> Self:
        if not (self.has_journal() or homes.name_of(self.state_dir) or self._note.exists()):
            raise StateError(f"{self.state_dir} holds no journal to move")
        self._lock = FileLock(self.state_dir / RELEASE_LOCK)
        if not self._lock.take(wait=False):
            self._lock.close()
            raise StateError(f"the journal {self._file.path} is in use; stop its processes first")
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def has_journal(self) -> bool:
        return self._file.path.exists()

    def aside(self, home: str) -> Path:
        return self.state_dir / f"moved-{home}.sqlite3"

    def unfinished(self) -> Unfinished | None:
        return Unfinished(*json.loads(self._note.read_text())) if self._note.exists() else None

    def check(self, longest_name: int | None) -> tuple[bool, str | None]:
        """Return whether it is a restored backup, and what to warn of."""
        if not self.has_journal():
            raise StateError(f"{self.state_dir} holds no journal to move")
        homes.check_is_unclaimed(self.state_dir)
        try:
            verdict = self._file.check(witness.testimony(self.state_dir))
        except sqlite3.Error as error:
            raise self._file.explained(error) from error
        with self.reading() as db:
            if clone := db.execute(_BUSY_CLONE).fetchone():
                raise StateError(
                    f"the clone {printable(clone[0])} has unpublished or refused work, and clones"
                    " do not work with a database; publish or discard that first"
                )
            names = [f"SELECT path AS name FROM edits WHERE {VISIBLE}"]
            names += [f"SELECT path FROM {it}" for it in _WITH_PATHS]
            names += ["SELECT CAST(key AS BLOB) FROM receipts"]
            query = f"SELECT name FROM ({' UNION ALL '.join(names)}) WHERE length(name) > ?"
            if long := db.execute(query, (longest_name,)).fetchone():
                raise StateError(
                    f"on PostgreSQL, a path or a key has at most {longest_name:,} bytes, and the"
                    f" journal holds a longer one: {printable(long[0][:80])}…"
                )
        return verdict

    def put_aside(self, home: str, destination: str) -> None:
        """The rename also stops 0.1.0, which knows of no mark."""
        try:
            with closing(self._file.connect("rw")) as db:  # so that it is one file
                (is_busy, *_) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        except sqlite3.Error as error:
            raise self._file.explained(error) from error
        if is_busy:
            raise StateError(f"another program is reading {self._file.path}; stop it first")
        with open(draft := self._note.with_suffix(".new"), "w") as file:
            json.dump(Unfinished(home, destination), file)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self._note)
        self._sync()
        homes.claim(self.state_dir, home)
        self._file.path.rename(self.aside(home))
        self._sync()

    def put_back(self, home: str) -> None:
        if (aside := self.aside(home)).exists():
            if self.has_journal():
                raise StateError(f"{self._file.path} was made after {aside}; move it away")
            aside.rename(self._file.path)
        (self.state_dir / homes.FILE_NAME).unlink(missing_ok=True)
        self._sync()
        self._note.unlink(missing_ok=True)
        self._sync()

    def finish(self) -> None:
        shared_memory = Path(f"{self._file.path}-shm")
        for path in (self._file.log, shared_memory, self.state_dir / witness.FILE_NAME, self._note):
            path.unlink(missing_ok=True)
        self._sync()

    def _sync(self) -> None:
        directory = os.open(self.state_dir, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
