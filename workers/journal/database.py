"""The journal's file: opening and closing it, checks for damage, and read connections."""

import os
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from loguru import logger

from branchworker.events.edits import blob_id
from branchworker.events.errors import Closed, StateError
from branchworker.events.text import counted
from branchworker.workers.journal import hidden, migration, ownership, witness
from branchworker.workers.journal.migration import FORMAT_VERSION
from branchworker.workers.journal.placement import Placement
from branchworker.workers.journal.writer import Operation, Writer

FILE_NAME = "journal.sqlite3"
_IDLE_READERS = 4
_PATIENCE_MS = 30_000
_PATIENCE_WITH_READERS_MS = 50  # acknowledgements wait meanwhile

T = TypeVar("T")


def sequence_range(branch: int) -> tuple[int, int]:
    return branch << 40, ((branch + 1) << 40) - 1


class JournalReader:
    """Reads a journal, whichever process owns it."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.path = state_dir / FILE_NAME
        self._log = state_dir / f"{FILE_NAME}-wal"
        self._idle: list[sqlite3.Connection] = []
        self._keep_idle = 0
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """A forked child has none of the threads, and must not touch the connections."""
        return os.getpid() != self._process

    def check_process(self) -> None:
        if self.is_inherited:
            raise Closed(
                "this service belongs to the process that made it; after a fork, make a new"
                " Service with a state directory of its own"
            )

    def read(self, *, snapshot: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        """A connection that sees one moment of the journal, or else each statement's own."""
        return self._reading(snapshot)

    @contextmanager
    def _reading(self, snapshot: bool) -> Iterator[sqlite3.Connection]:
        self.check_process()
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._new_reader()
            try:
                if snapshot:
                    connection.execute("BEGIN")
                yield connection
            finally:
                connection.rollback()
                if len(self._idle) < self._keep_idle:
                    self._idle.append(connection)
                else:
                    connection.close()
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def is_owned(self) -> bool:
        """Whether a service is running on this state directory."""
        return ownership.is_owned(self.state_dir)

    def _new_reader(self) -> sqlite3.Connection:
        """Read-only, since a connection that may write folds a crash's log into the file."""
        connection = self._connect("ro")
        noted = witness.testimony(self.state_dir)  # first, since the journal is never behind it
        try:
            if noted is not None and not self.is_owned():
                self._missing_calls(noted, witness.progress_of(connection))
        except BaseException:
            connection.close()
            raise
        return migration.as_present_format(connection)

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
        return self._log.exists() and self._log.stat().st_size > 0

    def _connect(self, mode: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            timeout=_PATIENCE_MS / 1000,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            if (version := migration.format_of(connection)) < 1:
                raise self._damaged("it has no format version")
            if version > FORMAT_VERSION:
                raise StateError(
                    f"the journal {self.path} has format {version}, and this release reads up to"
                    f" {FORMAT_VERSION}; upgrade branchworker"
                )
        except BaseException:
            connection.close()
            raise
        return connection

    def _explained(self, error: sqlite3.Error) -> StateError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self._damaged(str(error))
        hint = "; is the disk full?" if code == sqlite3.SQLITE_IOERR else ""
        return StateError(f"cannot use the journal {self.path}: {error}{hint}")

    def _damaged(self, how: str) -> StateError:
        return StateError(
            f"the journal {self.path} is damaged ({how}) and was left as it is; restore it, or"
            " move it and any -wal file beside it away, to start without its unpublished edits"
        )


class Journal(JournalReader):
    """Owns a state directory. One thread writes, and concurrent writes share an fsync."""

    def __init__(self, state_dir: Path) -> None:
        super().__init__(state_dir)
        self._closed = False
        self._fate_at_close: str | None = None
        self._in_steps: set[Future[Any]] = set()
        with ExitStack() as held:
            held.callback(ownership.release, ownership.take(state_dir))
            try:
                self._open(held)
            except sqlite3.Error as error:
                raise self._explained(error) from error
            except OSError as error:
                raise StateError(f"cannot use the journal {self.path}: {error.strerror}") from None
            self._held = held.pop_all()

    def write(
        self,
        run: Callable[[sqlite3.Connection], T],
        *,
        then: Callable[[Future[T]], None] | None = None,
        durable: bool = True,
    ) -> Future[T]:
        """Queue a change. Unless it raised, `run` may be called again, so it only touches SQL.

        `then` runs on the writer's thread after the commit, in journal order, and must not
        block. A change that is not `durable` survives a crash of the process but maybe not of
        the machine, until the next durable one.
        """
        self.check_process()
        done: Future[T] = Future()
        done.set_running_or_notify_cancel()  # a caller who leaves does not take it back
        if then is not None:
            done.add_done_callback(then)
        self._writer.submit(Operation(run, done, durable))
        return done

    def write_in_turn(
        self,
        runs: Iterable[Callable[[sqlite3.Connection], object]],
        *,
        after: Future[None] | None = None,
    ) -> Future[None]:
        """Queue each change once the one before is done, so that others get in between.

        They are not durable, and the first failure ends them.
        """
        remaining = iter(runs)

        def go_on(last: Future[Any] | None) -> None:
            if last is not None and (error := last.exception()) is not None:
                ended.set_exception(error)
            elif (run := next(remaining, None)) is None:
                ended.set_result(None)
            else:
                self.write(run, then=go_on, durable=False)

        ended: Future[None] = self.under_way(Future())
        if after is None:
            go_on(None)
        else:
            after.add_done_callback(go_on)
        return ended

    def sweep(self) -> None:
        """Delete the rows that were dropped, each slice behind what has been queued meanwhile."""

        def go_on(step: Future[bool] | None = None) -> None:
            if step is None or (step.exception() is None and step.result()):
                self.write(hidden.sweep, then=go_on, durable=False)
            else:
                ended.set_result(None)

        ended: Future[None] = self.under_way(Future())
        go_on()

    def under_way(self, change: Future[T]) -> Future[T]:
        """Make `catch_up` wait for a change that takes several transactions."""
        self._in_steps.add(change)
        change.add_done_callback(self._in_steps.discard)
        return change

    def read(self, *, snapshot: bool = True) -> AbstractContextManager[sqlite3.Connection]:
        if self._placement.overwritten:  # it could give any answer
            raise self._placement.error()
        return super().read(snapshot=snapshot)

    def catch_up(self, *, sliced: bool = True) -> None:
        """Wait for every change that is queued, `sliced` ones too, and for its `then`."""
        self.write(lambda _: None, durable=False).exception()
        if sliced and (changes := self._in_steps.copy()):
            wait(changes)
            self.write(lambda _: None, durable=False).exception()

    def check_in_place(self) -> None:
        """Raise StateError if a restart would not find what is written now. It costs two stats."""
        if not self._closed and not self._placement.holds():
            raise self._placement.error()

    @property
    def was_displaced(self) -> bool:
        """When it closed."""
        return self._fate_at_close is not None

    def fate_of_unpublished(self) -> str:
        """A sentence for whoever is told that edits are left."""
        if self._fate_at_close is not None:
            return self._fate_at_close
        if self._closed or self._placement.holds():
            return f"Nothing is lost: the next run takes them from {self.state_dir}"
        return f"They are at risk: {self._placement.error()}"

    def bytes_in_use(self) -> int:
        with self.read() as db:
            pages, free, size = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
        return int((pages - free) * size)

    def rewrite(self) -> bool:
        """Leave no trace of deleted rows. False if a reader kept the old pages from going.

        Writes wait for as long as it takes to copy what is in use. `secure_delete` would instead
        write all content a second time as it settles.
        """
        self._alone(lambda db: db.execute("VACUUM").close())
        return self.empty_log()

    def empty_log(self) -> bool:
        """False if a reader still needs some of it."""
        return self._alone(_empty_log)

    def close(self) -> None:
        if self._closed:
            return
        in_place = self._writer.stop()
        with self._held:
            if not in_place:
                self._fate_at_close = self._rescue()
            self._closed = True

    def _alone(self, run: Callable[[sqlite3.Connection], T]) -> T:
        done: Future[T] = Future()
        self._writer.submit(Operation(run, done, durable=True, alone=True))
        return done.result()

    def _new_reader(self) -> sqlite3.Connection:
        self.check_in_place()  # it would open other files than the writer has
        connection = self._connect("rw")
        connection.execute("PRAGMA query_only = ON")
        return connection

    def _close_readers(self) -> None:
        self._keep_idle = 0
        while self._idle:
            self._idle.pop().close()

    def _open(self, held: ExitStack) -> None:
        noted, warning = witness.testimony(self.state_dir), None
        if not self.path.exists():
            self._create()
            restored = False
            if noted is not None and noted.progress.receipts:
                warning = f"the journal {self.path} is gone, with any edits that were unpublished"
        else:
            restored, warning = self._check(noted)
        db = self._connection = held.enter_context(closing(self._connect("rw")))
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 16777216;"
        )
        migration.upgrade(db)
        hidden.sweep_all(db)
        if restored:
            witness.mark_restored(db)
        if warning is not None:
            logger.warning("{}", warning)
        progress = witness.progress_of(db)
        gone_back = noted is not None and not noted.vouches_for(progress)
        notes = witness.Witness(self.state_dir, progress, sync=gone_back)
        held.callback(notes.close)
        if warning is not None:  # only now: where warnings are errors, it must not stop each start
            warnings.warn(warning, RuntimeWarning, stacklevel=4)
        self._placement = Placement(self.path, self._log)
        # Opened now, they can still read what has to be published if the files are deleted.
        held.callback(self._close_readers)
        self._keep_idle = _IDLE_READERS
        for _ in range(_IDLE_READERS):
            self._idle.append(self._new_reader())
        self._writer = Writer(db, self._placement, notes, self._explained)

    def _create(self) -> None:
        """Whole or not at all, so that a journal without tables can only be a damaged one."""
        if self._has_log():
            raise self._damaged("only its -wal file is there")
        unfinished = self.path.with_suffix(".new")
        unfinished.unlink(missing_ok=True)
        unfinished.touch(mode=0o600)
        schema = files(__package__).joinpath("schema.sql").read_text()
        with closing(sqlite3.connect(unfinished, isolation_level=None)) as connection:
            connection.executescript(
                "PRAGMA journal_mode = MEMORY; PRAGMA auto_vacuum = INCREMENTAL;"
                f"BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                "PRAGMA journal_mode = WAL;"
            )
        unfinished.rename(self.path)

    def _check(self, noted: witness.Testimony | None) -> tuple[bool, str | None]:
        """Whether it is a restored backup, and what to warn of.

        Read-only, since a connection that may write folds the log into the file as it closes.
        """
        if self.path.stat().st_size == 0:  # SQLite would delete the log and start afresh
            raise self._damaged("it is empty")
        with closing(self._connect("ro")) as connection:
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

    def _rescue(self) -> str:
        """Save what only this process can still read, and say what became of it."""
        trouble = f"The journal {self.path} was deleted, moved or replaced while in use"
        if self._placement.overwritten:
            return f"{trouble}, so they may be lost"
        db = self._connection
        with suppress(sqlite3.Error):
            _empty_log(db)  # a journal that was moved becomes whole, and its log fits no other
        rescued = self.state_dir / f"rescued-{time.strftime('%Y%m%d-%H%M%S')}.sqlite3"
        try:
            (is_needed,) = db.execute(
                "SELECT EXISTS (SELECT * FROM receipts WHERE settled_at IS NULL)"
                " OR EXISTS (SELECT * FROM refused)"
            ).fetchone()
            if not is_needed:
                return trouble
            self.state_dir.mkdir(mode=0o700, exist_ok=True)
            rescued.touch(mode=0o600, exist_ok=False)
            with closing(sqlite3.connect(rescued)) as copy:
                db.backup(copy)
        except (sqlite3.Error, OSError) as error:
            return f"{trouble}, and they could not be saved: {error}"
        logger.warning("The journal's unpublished and refused edits are saved in {}", rescued)
        return f"{trouble}. They are saved in {rescued}; restore that as a backup to publish them"


def _empty_log(db: sqlite3.Connection) -> bool:
    db.execute(f"PRAGMA busy_timeout = {_PATIENCE_WITH_READERS_MS}")
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {_PATIENCE_MS}")
