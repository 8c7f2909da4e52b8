"""The journal's file: making it, connecting to it, and checking it for damage."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path

from branchworker.events.edits import blob_id
from branchworker.events.errors import StateError
from branchworker.events.text import counted
from branchworker.workers.journal import homes
from branchworker.workers.journal.sqlite import members, migration, witness
from branchworker.workers.journal.sqlite.migration import FORMAT_VERSION

FILE_NAME = "journal.sqlite3"
PATIENCE_MS = 30_000
PRAGMAS: list[str] = []
"""For every connection. The tests add one that shows up a query which lacks its ORDER BY."""


class JournalFile:
    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.path = state_dir / FILE_NAME
        self.log = state_dir / f"{FILE_NAME}-wal"

    @contextmanager
    def reading(self, *, whole: bool = True) -> Iterator[sqlite3.Connection]:
        """For whoever is no member. Read-only, or it would fold a crash's log into the file."""
        homes.check_is_unclaimed(self.state_dir)
        try:
            with closing(self._onlooker()) as connection:
                if whole:
                    connection.execute("BEGIN")
                yield connection
        except sqlite3.Error as error:
            raise self.explained(error) from error

    def running_members(self) -> set[int] | None:
        return members.present_in(self.state_dir)

    def connect(self, mode: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            timeout=PATIENCE_MS / 1000,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            if (version := migration.format_of(connection)) < 1:
                raise self._damaged("it has no format version")
            if version > FORMAT_VERSION:
                raise StateError(
                    f"the journal {self.path} has format {version}, and this release reads up to"
                    f" {FORMAT_VERSION}; upgrade branchworker"
                )
            for pragma in PRAGMAS:
                connection.execute(pragma)
        except BaseException:
            connection.close()
            raise
        return connection

    def prepare(self, noted: witness.Testimony | None) -> tuple[bool, str | None]:
        """For the first member. Return whether it is a restored backup, and what to warn of."""
        if self.path.exists():
            return self.check(noted)
        self._create()
        if noted is not None and noted.progress.receipts:
            return False, f"the journal {self.path} is gone, with any edits that were unpublished"
        return False, None

    def check_is_absent(self) -> None:
        """For whoever uses a database instead."""
        homes.check_is_not_moving(self.state_dir)
        if self.path.exists():
            raise StateError(
                f"{self.state_dir} has a journal of its own; move it into the database with"
                f" `branchworker migrate`, or delete {self.path} to do without its unpublished"
                " edits"
            )

    def copy_into(self, state_dir: Path) -> None:
        with self.reading() as db, closing(sqlite3.connect(state_dir / FILE_NAME)) as copy:
            db.backup(copy)

    def explained(self, error: sqlite3.Error) -> StateError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self._damaged(str(error))
        hint = "; is the disk full?" if code == sqlite3.SQLITE_IOERR else ""
        return StateError(f"cannot use the journal {self.path}: {error}{hint}")

    def _onlooker(self) -> sqlite3.Connection:
        connection = self.connect("ro")
        noted = witness.testimony(self.state_dir)  # first, since the journal is never behind it
        try:
            if noted is not None and not members.is_in_use(self.state_dir):
                self._missing_calls(noted, witness.progress_of(connection))
        except BaseException:
            connection.close()
            raise
        return migration.as_present_format(connection)

    def _create(self) -> None:
        """Whole or not at all, so that a journal without tables can only be a damaged one."""
        if self._has_log():
            raise self._damaged("only its -wal file is there")
        unfinished = self.path.with_suffix(".new")
        unfinished.unlink(missing_ok=True)
        unfinished.touch(mode=0o600)
        schema = files("branchworker.workers.journal").joinpath("schema.sql").read_text()
        with closing(sqlite3.connect(unfinished, isolation_level=None)) as connection:
            connection.executescript(
                "PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL;"
                f"BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                "PRAGMA journal_mode = WAL;"
            )
        unfinished.rename(self.path)

    def check(self, noted: witness.Testimony | None) -> tuple[bool, str | None]:
        """Read-only, since a connection that may write folds the log into the file as it closes."""
        if self.path.stat().st_size == 0:  # SQLite would delete the log and start afresh
            raise self._damaged("it is empty")
        with closing(self.connect("ro")) as connection:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise self._damaged(verdict.splitlines()[-1])
            # SQLite keeps no checksums, and would hand us altered content to publish.
            edits = connection.execute("SELECT oid, content FROM edits WHERE length(content)")
            if any(blob_id(content) != oid for oid, content in edits):
                raise self._damaged("an edit's content has changed")
            if noted is None:
                return migration.format_of(connection) > 1, None  # format 1 had no witness
            found = witness.progress_of(connection)
        return not noted.vouches_for(found), self._missing_calls(noted, found)

    def _missing_calls(self, noted: witness.Testimony, found: witness.Progress) -> str | None:
        """What a restored backup lacks. Raises if it is the log that lacks them."""
        if (missing := noted.progress.receipts - found.receipts) <= 0:
            return None
        loss = f"the journal {self.path} lacks the last {counted(missing, 'acknowledged call')}"
        if not noted.closed and self._has_log():
            raise StateError(
                f"{loss}: the -wal file that a crash left is damaged. All was left as it is; to go"
                f" on without what is missing, delete {self.state_dir / witness.FILE_NAME}"
            )
        return f"{loss}, as a restored backup does; send again any that were unpublished"

    def _has_log(self) -> bool:
        return self.log.exists() and self.log.stat().st_size > 0

    def _damaged(self, how: str) -> StateError:
        return StateError(
            f"the journal {self.path} is damaged ({how}) and was left as it is; restore it, or"
            " move it and any -wal file beside it away, to start without its unpublished edits"
            " and the targets that were added over HTTP"
        )
