"""The journal's file: its format version, checks for damage, group commit and read connections."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from branchworker.events.edits import blob_id
from branchworker.events.errors import Closed, StateError
from branchworker.workers.journal import migration, ownership
from branchworker.workers.journal.migration import FORMAT_VERSION

FILE_NAME = "journal.sqlite3"
_LARGEST_GROUP = 512
_IDLE_READERS = 4

T = TypeVar("T")


class _Operation(NamedTuple):
    run: Callable[[sqlite3.Connection], Any]
    done: Future[Any]
    durable: bool


def sequence_range(branch: int) -> tuple[int, int]:
    return branch << 40, ((branch + 1) << 40) - 1


class JournalReader:
    """Reads a journal, whichever process owns it."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.path = state_dir / FILE_NAME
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

    @contextmanager
    def read(self, *, snapshot: bool = True) -> Iterator[sqlite3.Connection]:
        """A connection that sees one moment of the journal, or else each statement's own."""
        self.check_process()
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = migration.as_present_format(self._connect("rw"))
                connection.execute("PRAGMA query_only = ON")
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

    def _connect(self, mode: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            uri=True,
            timeout=30,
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
        self._lock_file = ownership.take(state_dir)
        try:
            self._connection = self._open()
        except BaseException:
            ownership.release(self._lock_file)
            raise
        self._keep_idle = _IDLE_READERS
        self._durable = True
        self._queue: SimpleQueue[_Operation | None] = SimpleQueue()
        self._accepting = threading.Lock()
        self._closed = False
        self._writer = threading.Thread(target=self._run, name="branchworker-journal", daemon=True)
        self._writer.start()

    def write(
        self,
        run: Callable[[sqlite3.Connection], T],
        *,
        then: Callable[[Future[T]], None] | None = None,
        durable: bool = True,
    ) -> Future[T]:
        """Queue a change. `run` may be called again after a rollback, so it only touches SQL.

        `then` runs on the writer's thread after the commit, in journal order, and must not
        block. A change that is not `durable` survives a crash of the process but maybe not of
        the machine, until the next durable one.
        """
        self.check_process()
        done: Future[T] = Future()
        done.set_running_or_notify_cancel()  # a caller who leaves does not take it back
        if then is not None:
            done.add_done_callback(then)
        with self._accepting:
            if not self._closed:
                self._queue.put(_Operation(run, done, durable))
                return done
        done.set_exception(Closed("the service is closed"))
        return done

    def catch_up(self) -> None:
        """Wait for every change that is queued, and for its `then`."""
        self.write(lambda _: None, durable=False).exception()

    def close(self) -> None:
        with self._accepting:
            self._closed = True
            self._queue.put(None)
        self._writer.join()
        self._keep_idle = 0
        while self._idle:
            self._idle.pop().close()
        self._connection.close()
        ownership.release(self._lock_file)

    def _open(self) -> sqlite3.Connection:
        try:
            if not self.path.exists():
                self._create()
            elif self.path.stat().st_size == 0:  # SQLite would delete the log and start afresh
                raise self._damaged("it is empty")
            else:
                self._check()
            connection = self._connect("rw")
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                "PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 16777216;"
            )
            migration.upgrade(connection)
        except sqlite3.Error as error:
            raise self._explained(error) from error
        except OSError as error:
            raise StateError(f"cannot use the journal {self.path}: {error.strerror}") from None
        return connection

    def _create(self) -> None:
        """Whole or not at all, so that a journal without tables can only be a damaged one."""
        log = self.path.with_name(f"{FILE_NAME}-wal")
        if log.exists() and log.stat().st_size:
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

    def _check(self) -> None:
        """Read-only, since a connection that may write folds the log into the file as it closes."""
        with closing(self._connect("ro")) as connection:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise self._damaged(verdict.splitlines()[-1])
            # SQLite keeps no checksums, and would hand us altered content to publish.
            edits = connection.execute("SELECT oid, content FROM edits WHERE length(content)")
            if any(blob_id(content) != oid for oid, content in edits):
                raise self._damaged("an edit's content has changed")

    def _run(self) -> None:
        while (first := self._queue.get()) is not None:
            group = [first]
            try:
                while len(group) < _LARGEST_GROUP:
                    if (operation := self._queue.get_nowait()) is None:
                        self._queue.put(None)
                        break
                    group.append(operation)
            except Empty:
                pass
            self._commit(group)
            del first, group  # their edits would stay in memory while the journal is idle
            operation = None

    def _commit(self, group: list[_Operation]) -> None:
        try:
            results = self._transact(group)
        except Exception as error:
            if len(group) > 1:
                for operation in group:
                    self._commit([operation])
            else:
                cause = self._explained(error) if isinstance(error, sqlite3.Error) else error
                group[0].done.set_exception(cause)
        else:
            for operation, result in zip(group, results, strict=True):
                operation.done.set_result(result)

    def _transact(self, group: list[_Operation]) -> list[Any]:
        connection = self._connection
        durable = any(operation.durable for operation in group)
        if durable != self._durable:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            return [operation.run(connection) for operation in group]
