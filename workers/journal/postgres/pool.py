"""A member's connections, and whether the database is in reach."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import psycopg

from branchworker.events.errors import StateError, Unavailable
from branchworker.workers.clock import monotonic
from branchworker.workers.journal.postgres.connection import Address, Connection

MOST_READERS = 8
LONGEST_WAIT = 60.0  # for one answer
_PATIENCE = 30.0
SNAPSHOT = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
    " SET LOCAL idle_in_transaction_session_timeout = '120s'; SET LOCAL jit = off"
)


class Pool:
    """While the database is `away`, every use fails at once, and only the heartbeat tries it."""

    def __init__(self, address: Address) -> None:
        self.away: str | None = None  # why
        self.given_up: str | None = None  # why it is never used again
        self.has_stumbled = False  # a write may have been made unawares, or news been missed
        self._address = address
        self._all: WeakSet[Connection] = WeakSet()
        self._idle: list[Connection] = []
        self._room = threading.Semaphore(MOST_READERS)
        self._thread = threading.local()
        self._adding = threading.Lock()
        self._closed = False

    def new(self) -> Connection:
        with self._adding:
            self._all.add(connection := Connection(self._address, self._connect, self.stumble))
        return connection

    def exempt_this_thread(self) -> None:
        """From the bound on readers, since they may be waiting for it."""
        self._thread.has_room = True

    @contextmanager
    def reading(self, *, whole: bool = True) -> Iterator[Connection]:
        self.check()
        with self._with_room():
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self.new()
            try:
                if whole:
                    connection.begin(SNAPSHOT)
                yield connection
            finally:
                connection.rollback()
                if len(self._idle) < MOST_READERS and not self._closed:
                    self._idle.append(connection)
                else:
                    connection.close()

    def stumble(self) -> None:
        self.has_stumbled = True

    def check(self) -> None:
        if self.given_up is not None:
            raise StateError(self.given_up)
        if (away := self.away) is not None:
            raise Unavailable(away)

    def lose_touch(self, why: str) -> None:
        self.away, self.has_stumbled = why, True
        for connection in self._connections():
            connection.cut()

    def cut_the_stuck(self) -> None:
        """One link can die alone, behind a proxy that still answers keepalives."""
        for connection in self._connections():
            if (since := connection.waiting_since) and monotonic() > since + LONGEST_WAIT:
                connection.cut()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    def _connections(self) -> list[Connection]:
        with self._adding:
            return list(self._all)

    def _connect(self) -> psycopg.Connection[Any]:
        self.check()
        return self._address.connect()

    @contextmanager
    def _with_room(self) -> Iterator[None]:
        """A read within a read needs none, or all could wait for each other."""
        if getattr(self._thread, "has_room", False):
            yield
            return
        if not self._room.acquire(timeout=_PATIENCE):
            self.stumble()
            raise Unavailable(f"every connection to {self._address.name} is busy")
        self._thread.has_room = True
        try:
            yield
        finally:
            self._thread.has_room = False
            self._room.release()
