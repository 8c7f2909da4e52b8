"""A connection that takes the journal's statements, and fails in the journal's terms.

It keeps no state in the session, so it works through PgBouncer in transaction mode.
"""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.types.numeric import Int8BinaryDumper

from branchworker.events.errors import (
    BranchworkerError,
    InvalidInput,
    StateError,
    TooLarge,
    Unavailable,
)
from branchworker.events.text import printable
from branchworker.workers.clock import monotonic
from branchworker.workers.journal import writer
from branchworker.workers.journal.postgres.dialect import translated
from branchworker.workers.journal.sql import Blob, Rows

T = TypeVar("T")

_DEFAULTS = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
    "fallback_application_name": "branchworker",
}
_LASTING = (errors.DiskFull, errors.OutOfMemory)
_PASSING = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    errors.ReadOnlySqlTransaction,
    errors.IdleInTransactionSessionTimeout,
)

# psycopg warns of a lost link before it raises, which Python prints if no logging is set up.
logging.getLogger("psycopg").addFilter(
    lambda _: threading.current_thread().name != writer.THREAD_NAME
)


def _objection(url: str, cause: str) -> str:
    """It quotes nothing, since any part of a malformed URL may be the password."""
    is_url = url.startswith(("postgresql://", "postgres://"))
    if not is_url and ("=" not in url or "://" in url.partition("=")[0]):
        return "database must be a URL that starts with postgresql://"
    if "URI query parameter" in cause or "invalid connection option" in cause:
        return "database has an option that libpq does not know, or that is not NAME=VALUE"
    return (
        "database must be a URL such as postgresql://host:5432/name; check the port, and"
        " percent-encode any special character of the password"
    )


class Address:
    """Only its `name` is for showing."""

    def __init__(self, url: str) -> None:
        cause = ""
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError) as error:  # whose message quotes it
            given, cause = {}, str(error)
        # An unescaped password would end up in these, and so in messages.
        shown = [str(given.get(it, "")) for it in ("host", "port", "dbname")]
        if not given or "@" in "".join(shown) or shown[1].strip("0123456789,"):
            raise InvalidInput(_objection(url, cause))
        self._options: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
        host, port, database = shown
        self.name = f"the database {database} at {host or 'its local socket'}{port and f':{port}'}"

    def connect(self) -> psycopg.Connection[Any]:
        opened = psycopg.connect(
            autocommit=True,
            prepare_threshold=None,
            cursor_factory=psycopg.RawCursor,
            **self._options,
        )
        opened.adapters.register_dumper(bool, Int8BinaryDumper)
        return opened

    def explained(self, error: psycopg.Error) -> BranchworkerError:
        cause = error.diag.message_primary or str(error).partition("\n")[0]  # details quote rows
        if password := self._options.get("password"):
            cause = cause.replace(password, "***")
        if isinstance(error, errors.ProgramLimitExceeded):
            return TooLarge(f"a name or a template is too long for PostgreSQL: {printable(cause)}")
        is_passing = isinstance(error, _PASSING) and not isinstance(error, _LASTING)
        kind = Unavailable if is_passing else StateError
        return kind(f"cannot use {self.name}: {printable(' '.join(cause.split()))}")


class Connection:
    """For one thread at a time, except `cut`. It connects at its first use, and again once lost."""

    def __init__(
        self,
        address: Address,
        connect: Callable[[], psycopg.Connection[Any]],
        on_unavailable: Callable[[], None] = lambda: None,
    ) -> None:
        self.total_changes = 0
        self.waiting_since: float | None = None  # for the server
        self._address = address
        self._connect = connect
        self._on_unavailable = on_unavailable
        self._raw: psycopg.Connection[Any] | None = None
        # A descriptor of our own: libpq may close its one at any time, and the number be reused.
        self._socket: socket.socket | None = None
        self._cutting = threading.Lock()
        self._has_begun = False  # a transaction, which a new connection could not carry on

    @property
    def in_transaction(self) -> bool:
        raw = self._raw
        return raw is not None and raw.pgconn.transaction_status == TransactionStatus.INTRANS

    def script(self, statements: str) -> Rows:
        """In PostgreSQL's own spelling, and in one exchange. Return the rows of the last."""
        rows = self._call(lambda raw: raw.execute(statements))
        while rows.nextset():
            pass
        return rows

    def begin(self, statements: str) -> Rows:
        """A script that begins a transaction."""
        rows = self.script(statements)
        self._has_begun = True
        return rows

    def execute(self, statement: str, values: Any = (), /) -> Rows:
        text, names, writes = translated(statement)
        given = storable([values[it] for it in names] if names else values)
        rows = self._call(lambda raw: raw.execute(text, given, binary=True))
        self.total_changes += rows.rowcount if writes else 0
        return rows if rows.pgresult and rows.pgresult.nfields else _NoRows(rows.rowcount)

    def executemany(self, statement: str, rows: Iterable[Any], /) -> None:
        def run(raw: psycopg.Connection[Any]) -> int:
            cursor = raw.cursor()
            cursor.executemany(translated(statement).text, given)
            return cursor.rowcount

        if given := list(map(storable, rows)):
            self.total_changes += self._call(run)

    def with_driver(self, use: Callable[[psycopg.Connection[Any]], T]) -> T:
        return self._call(use)

    @contextmanager
    def blobopen(
        self, table: str, column: str, row: int, /, *, readonly: bool = True
    ) -> Iterator[Blob]:
        query = f"SELECT substr({column}, ?::int, ?::int) FROM {table} WHERE seq = {row:d}"
        yield _Blob(lambda start, length: self.execute(query, (start + 1, length)).fetchone()[0])

    def commit(self) -> None:
        try:
            self._call(psycopg.Connection.commit)
        finally:
            self._has_begun = False

    def rollback(self) -> None:
        self._has_begun = False
        if self._raw is not None:
            self.waiting_since = monotonic()
            with suppress(psycopg.Error):  # then it is lost, and the transaction with it
                self._raw.rollback()
            self.waiting_since = None

    def cut(self) -> None:
        """End a wait for a server that no longer answers."""
        with self._cutting, suppress(OSError):
            if self._socket is not None:
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        raw, self._raw = self._raw, None
        if raw is not None:
            raw.close()
        with self._cutting:
            if self._socket is not None:
                self._socket.close()

    def _call(self, use: Callable[[psycopg.Connection[Any]], T]) -> T:
        """Outside a transaction, all that we send may be sent twice."""
        self.waiting_since = monotonic()
        try:
            if (raw := self._raw) is not None:
                try:
                    return use(raw)
                except psycopg.Error:
                    if self._has_begun or not raw.closed:
                        raise
                self.close()
            return use(self._open())
        except psycopg.Error as error:
            explained = self._address.explained(error)
        finally:
            self.waiting_since = None
        if isinstance(explained, Unavailable):
            self._on_unavailable()
        raise explained from None

    def _open(self) -> psycopg.Connection[Any]:
        raw = self._connect()
        try:
            self._socket = socket.socket(fileno=os.dup(raw.fileno()))
        except OSError as error:
            raw.close()
            raise psycopg.OperationalError(str(error)) from None
        self._raw = raw
        return raw


def storable(values: Iterable[Any]) -> list[Any]:
    """Only a remote's own words can hold a NUL, which PostgreSQL's text cannot."""
    return [it.replace("\0", "\ufffd") if isinstance(it, str) else it for it in values]


class _NoRows:
    def __init__(self, rowcount: int) -> None:
        self.rowcount = rowcount

    def fetchone(self) -> None:
        return None

    def fetchall(self) -> list[Any]:
        return []

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def close(self) -> None:
        pass


class _Blob:
    def __init__(self, part: Callable[[int, int], bytes]) -> None:
        self._part = part
        self._position = 0

    def read(self, length: int = 2**30, /) -> bytes:
        data = self._part(self._position, length)
        self._position += len(data)
        return data
