"""One member's use of a PostgreSQL journal, from joining to leaving."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from loguru import logger

from branchworker.events.errors import StateError, Unavailable
from branchworker.workers.clock import monotonic
from branchworker.workers.journal import feed, homes, sql
from branchworker.workers.journal.postgres import layout, turns
from branchworker.workers.journal.postgres.connection import Address, Connection
from branchworker.workers.journal.postgres.dialect import translated
from branchworker.workers.journal.postgres.heartbeat import INTERVAL, Heartbeat
from branchworker.workers.journal.postgres.members import ROLL, Members, live_in
from branchworker.workers.journal.postgres.pool import SNAPSHOT, Pool
from branchworker.workers.journal.sqlite.file import JournalFile
from branchworker.workers.journal.sqlite.members import make_private
from branchworker.workers.journal.writer import Committed, Operation, run_group

# The members; with an empty home, the feed's newest row and the last one that was seen; and with
# none, what tells these tables from a restored dump's, and whether a restore has yet to be noted.
_ROLL_CALL = translated(
    f"{ROLL} UNION ALL SELECT id, '', posted_at FROM feed"
    " WHERE id IN (?, (SELECT max(id) FROM feed))"
    f" UNION ALL SELECT {layout.TABLES_ID}, NULL, {{is_restored}}"
).text


class Database:
    longest_name: int | None = 2048  # an index entry has about 2,700 bytes
    fate_at_close: str | None = None

    def __init__(self, state_dir: Path, url: str) -> None:
        address = Address(url)
        self.location = address.name
        self.closed = False
        self._pool = Pool(address)
        self.reading = self._pool.reading
        self._waiting_since: float | None = None  # for the turn
        self._is_in_doubt = False  # a write has failed, and may still have the turn
        self._newest = (0, 0.0)  # row of the feed that has been seen, and when it was posted
        self._tables: int | None = None
        with ExitStack() as undo:
            self._db = undo.enter_context(closing(self._pool.new()))
            self._db.execute("SELECT 1")  # first, so that a wrong address leaves no mark
            self.members = Members(_home_of(state_dir), self._look)
            self._join()
            self._heartbeat = Heartbeat(address, self._pool, self.members, self._is_kept_waiting)
            undo.pop_all()

    def write(self, group: Sequence[Operation], failures: dict[int, Exception]) -> Committed:
        db = self._db
        try:
            done = run_group(db, self._begin, group, failures)
            posted = feed.post_changes(db, self.members.own, done.branches(group))
            db.commit()
        except BaseException as error:
            self._is_in_doubt |= isinstance(error, Unavailable)
            db.rollback()
            raise
        self._newest = posted or self._newest
        return done

    def sync(self) -> None:
        """Each commit is synced."""

    def explained(self, error: Exception) -> Exception:
        return error

    def displacement(self) -> StateError | None:
        return None if (why := self._pool.given_up) is None else StateError(why)

    def check_in_reach(self) -> None:
        self._pool.check()

    def take_return(self) -> bool:
        if not self._heartbeat.has_returned:
            return False
        self._heartbeat.has_returned = False
        return True

    def return_some_space(self, db: sql.Connection) -> bool:
        """Autovacuum does that."""
        return False

    def scrub(
        self, write: Callable[..., Future[Any]], is_idle: bool, is_stopping: Callable[[], bool]
    ) -> bool:
        """The database's files, log and backups are its administrator's."""
        return True

    def close(self) -> None:
        self.closed = True
        self._heartbeat.stop()
        self._db.close()
        self._pool.close()

    def _join(self) -> None:
        self._db.begin(turns.taking(self.members.own))
        layout.prepare(self._db, self.location)
        self.members.enter(self._db)
        self._call_roll(self._db.script)
        self.joined_at = self._newest[0]
        self._db.commit()

    def _begin(self) -> None:
        self._pool.check()
        if self._is_in_doubt:
            turns.end_lost_one(self._db, self.members.own)
            self._is_in_doubt = False
        self._waiting_since = monotonic()
        try:
            is_restored = self._call_roll(self._take_turn, layout.IS_RESTORED)
        finally:
            self._waiting_since = None
        if (error := self.displacement()) is not None:
            raise error
        if is_restored:  # a standby was promoted, and this member knows of nothing that it lacks
            layout.note_any_restore(self._db)

    def _take_turn(self, then: str) -> sql.Rows:
        return self._db.begin(f"{turns.taking(self.members.own)}; {then}")

    def _is_kept_waiting(self) -> bool:
        since = self._waiting_since
        return since is not None and monotonic() > since + INTERVAL

    def _look(self) -> None:
        self._pool.exempt_this_thread()
        try:
            self._pool.check()
            self._call_roll(self._db.script)
        except StateError:
            self.members.note_absence()

    def _call_roll(self, run: Callable[[str], sql.Rows], is_restored: str = "0") -> bool:
        """Return the value of the expression `is_restored`."""
        script = _ROLL_CALL.replace("$1", str(self._newest[0])).format(is_restored=is_restored)
        asked_at, found = monotonic(), run(script).fetchall()
        self.members.see((it for it in found if it[1]), asked_at)
        posted = {number: at for number, home, at in found if home == ""}
        ((tables, value),) = ((number, it) for number, home, it in found if home is None)
        (known, at), newest = self._newest, max(posted.items(), default=(0, 0.0))
        if newest[0] < known or posted.get(known, at) != at or self._tables not in (None, tables):
            self._pool.given_up = (
                f"{self.location} has gone back to an earlier state while in use, as after a"
                " restore, so no edit is accepted; restart branchworker"
            )
            logger.error("{}", self._pool.given_up)
        self._newest, self._tables = newest, tables
        return bool(value)


class Onlooker:
    def __init__(self, url: str) -> None:
        self._address = Address(url)

    @contextmanager
    def reading(self, *, whole: bool = True) -> Iterator[Connection]:
        with closing(Connection(self._address, self._address.connect)) as db:
            db.begin(SNAPSHOT)
            layout.check(db, self._address.name)
            yield db

    def running_members(self) -> set[int]:
        with self.reading() as db:
            return live_in(db)

    def describe(self) -> str:
        """Raise if no member could use it."""
        with closing(Connection(self._address, self._address.connect)) as db:
            return layout.describe(db, self._address.name)


def _home_of(state_dir: Path) -> str:
    JournalFile(state_dir).check_is_absent()
    try:
        make_private(state_dir)
        return homes.claim(state_dir)
    except OSError as error:
        raise StateError(
            f"cannot use {state_dir} as the state directory: {error.strerror}"
        ) from None
