"""One member's connections to the journal, from joining to leaving."""

import os
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from loguru import logger

from branchworker.events.errors import StateError
from branchworker.system.files import sync_data
from branchworker.workers.journal import budgets, catalog, feed, hidden, homes, uses
from branchworker.workers.journal.sqlite import fork_guard, members, migration, scrubbing, witness
from branchworker.workers.journal.sqlite.file import JournalFile
from branchworker.workers.journal.sqlite.placement import Placement
from branchworker.workers.journal.sqlite.turns import LastTurn, NoTurn, Turns
from branchworker.workers.journal.writer import Committed, Operation, run_group

_IDLE_READERS = 4
_NO_RECEIPTS = (
    "CREATE TEMP TRIGGER no_receipts BEFORE INSERT ON receipts"
    " BEGIN SELECT RAISE(ABORT, 'the journal is not in place'); END"
)


class Database:
    longest_name: int | None = None
    return_some_space = staticmethod(scrubbing.return_some_space)

    def __init__(self, state_dir: Path) -> None:
        self.file = JournalFile(state_dir)
        self.location = str(state_dir)
        self.closed = False
        self.fate_at_close: str | None = None
        self._usage = fork_guard.Usage()
        self._idle: list[sqlite3.Connection] = []
        self._in_place = True
        self._log = -1  # its descriptor
        self._unsynced: witness.Progress | None = None
        with ExitStack() as held:
            try:
                members.make_private(state_dir)
                homes.check_is_unclaimed(state_dir)
                self._turns = held.enter_context(closing(Turns(state_dir)))
            except OSError as error:
                raise StateError(
                    f"cannot use {state_dir} as the state directory: {error.strerror}"
                ) from None
            try:
                with fork_guard.held_off(), self._turns, ExitStack() as joined:
                    warning = self._join(joined)
                    if warning is not None:  # last: where warnings are errors, it stops one start
                        logger.warning("{}", warning)
                        warnings.warn(warning, RuntimeWarning, stacklevel=5)
                    fork_guard.closers.add(self._closed_for_fork)
                    self._joined = joined.pop_all()
            except sqlite3.Error as error:
                raise self.file.explained(error) from error
            except OSError as error:
                path = self.file.path
                raise StateError(f"cannot use the journal {path}: {error.strerror}") from None
            held.pop_all()

    @contextmanager
    def reading(self, *, whole: bool = True) -> Iterator[sqlite3.Connection]:
        if self._placement.overwritten:  # it could give any answer
            raise self._placement.error()
        try:
            with self._usage:
                try:
                    connection = self._idle.pop()
                except IndexError:
                    connection = self._new_reader()
                try:
                    if whole:
                        connection.execute("BEGIN")
                    yield connection
                finally:
                    connection.rollback()
                    if len(self._idle) < _IDLE_READERS and not self.closed:
                        self._idle.append(connection)
                    else:
                        connection.close()
        except sqlite3.Error as error:
            raise self.file.explained(error) from error

    def write(self, group: Sequence[Operation], failures: dict[int, Exception]) -> Committed:
        with self._usage, self._turns as last:
            self._follow(last)
            try:
                if group[0].alone:
                    return Committed({0: group[0].run(self._db)}, set())
                return self._commit(group, failures)
            finally:
                self._note_turn(self.members.own)

    def sync(self) -> None:
        """Others may take their turn meanwhile."""
        with self._usage:
            try:
                sync_data(self._log)
            except OSError as error:
                raise StateError(
                    f"cannot sync the journal {self.file.path}: {error.strerror}; the change may"
                    " take effect all the same"
                ) from None
        progress, self._unsynced = self._unsynced, None
        if progress is not None:
            with suppress(OSError):  # the commit stands, and a witness may be behind
                self._witness.record(progress)

    def explained(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error):
            return error
        return self.file.explained(error) if self._in_place else self._placement.error()

    def displacement(self) -> StateError | None:
        """It costs two stats."""
        with self._usage:
            return None if self.closed or self._placement.holds() else self._placement.error()

    def check_in_reach(self) -> None:
        pass

    def take_return(self) -> bool:
        return False

    def scrub(
        self, write: Callable[..., Future[Any]], is_idle: bool, is_stopping: Callable[[], bool]
    ) -> bool:
        with self.reading() as db:
            is_small = scrubbing.is_small(db)
        return scrubbing.scrub(write, is_idle or is_small, is_stopping)

    def close(self) -> None:
        """Once nothing writes any more."""
        with closing(self._turns), self._usage, ExitStack() as turn, self._joined:
            fork_guard.closers.discard(self._closed_for_fork)
            self.closed = True
            with suppress(NoTurn):  # then the member that has it is still there
                self._placement.expect(turn.enter_context(self._turns))
                if not self._placement.holds_before_write(self._is_intact):
                    self.fate_at_close = self._rescue()

    def _join(self, joined: ExitStack) -> str | None:
        """The first member checks the journal and tidies it. Return what to warn of."""
        state_dir = self.file.state_dir
        self.members = members.Members(state_dir)
        joined.callback(self.members.leave)
        homes.check_is_unclaimed(state_dir)  # again, since a move may have ended meanwhile
        is_first = not self.members.peers
        noted = witness.testimony(state_dir) if is_first else None
        restored, warning = self.file.prepare(noted) if is_first else (False, None)
        self._connect()
        joined.callback(self._disconnect)
        if is_first:
            _tidy(self._db, restored=restored)
        elif migration.format_of(self._db) != migration.FORMAT_VERSION:
            raise members.older_release(state_dir)
        progress = witness.progress_of(self._db)
        gone_back = noted is not None and not noted.vouches_for(progress)
        self._witness = witness.Witness(state_dir, progress, sync=gone_back)
        joined.callback(self._close_witness)
        self.joined_at = feed.newest(self._db)
        self._open_readers()
        return warning

    def _connect(self) -> None:
        self._db = self.file.connect("rw")
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 16777216;"
        )

    def _open_readers(self) -> None:
        """Opened now, they can still read what has to be published if the files are deleted."""
        self._placement = Placement(self.file.path, self.file.log)
        self._log = os.open(self.file.log, os.O_RDWR)
        self._db.execute("PRAGMA synchronous = NORMAL")  # from here on, `sync` does the rest
        self._note_turn(0)  # as nobody's, so that the next write looks for newcomers
        self._idle += [self._new_reader() for _ in range(_IDLE_READERS)]

    def _disconnect(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._db.close()
        if self._log >= 0:
            os.close(self._log)
            self._log = -1

    def _new_reader(self) -> sqlite3.Connection:
        if not self.closed and not self._placement.holds():  # it would open other files
            raise self._placement.error()
        connection = self.file.connect("rw")
        connection.execute("PRAGMA query_only = ON")
        return connection

    def _close_witness(self) -> None:
        self.members.look()
        progress = self._witness.progress
        if self.fate_at_close is None:
            with suppress(sqlite3.Error):
                progress = witness.progress_of(self._db)
        self._witness.close(None if self.members.peers else progress)

    @contextmanager
    def _closed_for_fork(self) -> Iterator[None]:
        with self._usage.suspended():
            if self.closed or not self._placement.holds():  # a child would open other files
                yield
                return
            with self._turns:
                self._disconnect()
            yield
            with self._turns:
                if self._placement.has_journal():  # the last to close it has taken its log along
                    self._connect()
                    self._open_readers()

    def _commit(self, group: Sequence[Operation], failures: dict[int, Exception]) -> Committed:
        db, progress = self._db, None
        with db:
            done = run_group(db, lambda: db.execute("BEGIN IMMEDIATE"), group, failures)
            if self.members.peers:
                feed.post_changes(db, self.members.own, done.branches(group))
            if done.changed and any(operation.durable for operation in group):
                progress = witness.count_commit(db)
        self._unsynced = progress or self._unsynced
        return done

    def _follow(self, last: LastTurn | None) -> None:
        """Out of place, it issues no receipt but still serves the publication of earlier ones."""
        if last is None or last.member != self.members.own:
            self._placement.expect(last)
            if not self.members.peers:  # a newcomer must hear of this change
                self.members.look()
        if (in_place := self._placement.holds_before_write(self._is_intact)) != self._in_place:
            if not in_place:
                logger.error("{}", self._placement.error())
            if not self._placement.overwritten:
                self._db.execute("DROP TRIGGER no_receipts" if in_place else _NO_RECEIPTS)
            self._in_place = in_place
        if self._placement.overwritten:  # its pages no longer fit together
            raise self._placement.error()

    def _note_turn(self, member: int) -> None:
        self._turns.note(LastTurn(member, *self._placement.note_write()))

    def _is_intact(self) -> bool:
        """True after a backup tool's checkpoint; false once other content was copied over it."""
        try:
            self._db.execute("PRAGMA shrink_memory")  # so that it reads the files
            sound = self._db.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
            return sound and witness.progress_of(self._db).commits >= self._witness.progress.commits
        except sqlite3.Error:
            return False

    def _rescue(self) -> str:
        """Save what only this process can still read, and say what became of it."""
        trouble = f"The journal {self.file.path} was deleted, moved or replaced while in use"
        if self._placement.overwritten:
            return f"{trouble}, so they may be lost"
        db, state_dir = self._db, self.file.state_dir
        with suppress(sqlite3.Error):
            scrubbing.empty_log(
                db
            )  # a journal that was moved becomes whole, and its log fits no other
        name = f"rescued-{time.strftime('%Y%m%d-%H%M%S')}-{self.members.own % 10_000:04}.sqlite3"
        rescued = state_dir / name
        try:
            (is_needed,) = db.execute(
                "SELECT EXISTS (SELECT * FROM receipts WHERE settled_at IS NULL)"
                " OR EXISTS (SELECT * FROM refused)"
            ).fetchone()
            if not is_needed:
                return trouble
            state_dir.mkdir(mode=0o700, exist_ok=True)
            rescued.touch(mode=0o600, exist_ok=False)
            with closing(sqlite3.connect(rescued)) as copy:
                db.backup(copy)
        except (sqlite3.Error, OSError) as error:
            return f"{trouble}, and they could not be saved: {error}"
        logger.warning("The journal's unpublished and refused edits are saved in {}", rescued)
        return f"{trouble}. They are saved in {rescued}; restore that as a backup to publish them"


def _tidy(db: sqlite3.Connection, *, restored: bool) -> None:
    migration.upgrade(db)
    db.execute("BEGIN IMMEDIATE")
    with db:
        hidden.sweep_all(db)
        feed.clear(db)
        uses.clear(db)
        budgets.recount(db)
        if restored:
            catalog.mark_restored(db)
