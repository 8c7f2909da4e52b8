"""Runs the journal's operations on a database, and tells a follower what any member has changed."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

from loguru import logger

from branchworker.events.errors import StateError
from branchworker.workers.clock import monotonic
from branchworker.workers.journal import feed
from branchworker.workers.journal.appends import Appended
from branchworker.workers.journal.members import LOOK_INTERVAL, Members
from branchworker.workers.journal.sql import Connection
from branchworker.workers.journal.writer import Committed, Operation, Writer


class Database(Protocol):
    """One member's connections. `write` and `sync` are for one thread, `reading` for any."""

    location: str  # for messages
    joined_at: int  # in the feed
    longest_name: int | None  # of a path or a key, in bytes
    closed: bool
    fate_at_close: str | None  # if it was out of place then

    @property
    def members(self) -> Members: ...

    def reading(self, *, whole: bool = True) -> AbstractContextManager[Connection]:
        """With `whole`, all of its statements see one moment."""

    def write(self, group: Sequence[Operation], failures: dict[int, Exception]) -> Committed:
        """In one transaction, with the turn to write."""

    def sync(self) -> None:
        """Make all that any member has committed durable."""

    def explained(self, error: Exception) -> Exception: ...

    def displacement(self) -> StateError | None:
        """Why a restart would not find what is written now."""

    def check_in_reach(self) -> None:
        """Raise Unavailable if it is known to be away."""

    def take_return(self) -> bool:
        """Whether this member has been out of touch, and is back, since this was last asked."""

    def return_some_space(self, db: Connection) -> bool:
        """False if there was none to return."""

    def scrub(
        self, write: Callable[..., Future[Any]], is_idle: bool, is_stopping: Callable[[], bool]
    ) -> bool:
        """Remove the traces of deleted rows. False if that has to be repeated."""

    def close(self) -> None: ...


class Follower(Protocol):
    """Called on the writer's thread, in the order of commits and before their sync. No blocking."""

    def appended(self, branch: int, appended: Appended) -> None:
        """By this member."""

    def changed(self, branch: int) -> None:
        """In any other way, or by another member."""

    def heard(self, notice: str) -> None: ...

    def lost_track(self) -> None:
        """A member has left, or changes were missed: any branch may need a look."""

    def went_away(self) -> None:
        """The database is out of reach, or of no more use."""

    def came_back(self) -> None:
        """The database is in reach again. Writes that failed meanwhile may have been made."""


class Engine:
    def __init__(self, database: Database, on_return: Callable[[], object]) -> None:
        self.database = database
        self._on_return = on_return
        self.members = self.database.members
        self.follower: Follower | None = None
        self._heard_through = self.database.joined_at
        self._looked_at = monotonic()
        self._told_of: type[StateError] | None = None  # the kind of absence
        try:
            self.writer = Writer(self)
        except BaseException:
            self.database.close()
            raise

    def close(self) -> None:
        if not self.database.closed:
            self.writer.stop()
            self.database.close()

    @property
    def has_peers(self) -> bool:
        return bool(self.members.peers)

    def write(self, group: Sequence[Operation], failures: dict[int, Exception]) -> Committed:
        return self.database.write(group, failures)

    def sync(self) -> None:
        self.database.sync()

    def explained(self, error: Exception) -> Exception:
        return self.database.explained(error)

    @logger.catch(message="A change could not be followed")
    def announce(self, changes: list[tuple[Operation, Any]]) -> None:
        if self.follower is None:
            return
        changed = {
            branch: None
            for operation, result in changes
            if not isinstance(result, Appended)
            for branch in operation.branches
        }
        for operation, result in changes:
            if (branch := operation.branches[0]) not in changed:
                self.follower.appended(branch, result)
        for branch in changed:
            self.follower.changed(branch)

    @logger.catch(message="Another member's change could not be followed", default=False)
    def poll(self, *, thorough: bool = False) -> bool:
        if self.follower is None:
            return False
        if thorough or monotonic() >= self._looked_at + LOOK_INTERVAL:
            self._looked_at = monotonic()
            self.members.look()
        try:
            self.database.check_in_reach()
        except StateError as error:
            if type(error) is not self._told_of:
                self._told_of = type(error)
                self.follower.went_away()
            return False
        self._told_of = None
        if self.database.take_return():
            self._on_return()
        news = feed.News(self._heard_through, set(), [], False)
        with suppress(StateError), self.database.reading(whole=False) as db:
            news = feed.news(db, self.members.own, self._heard_through)
        self._heard_through = news.through
        for notice in news.notices:
            self.follower.heard(notice)
        for branch in news.branches:
            with logger.catch(message="Another member's change could not be followed"):
                self.follower.changed(branch)
        if self.members.take_departures() or news.has_gap:
            self.follower.lost_track()
        return bool(news.branches)
