"""The journal's one writer. Changes that wait together share a transaction and an fsync."""

import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from loguru import logger

from branchworker.events.errors import Closed, StateError
from branchworker.workers.journal.placement import Placement
from branchworker.workers.journal.witness import Witness, count_commit, progress_of

_LARGEST_GROUP = 512
_NO_RECEIPTS = (
    "CREATE TEMP TRIGGER no_receipts BEFORE INSERT ON receipts"
    " BEGIN SELECT RAISE(ABORT, 'the journal is not in place'); END"
)


class Operation(NamedTuple):
    run: Callable[[sqlite3.Connection], Any]
    done: Future[Any]
    durable: bool
    alone: bool = False  # it runs outside any transaction


class Writer:
    def __init__(
        self,
        connection: sqlite3.Connection,
        placement: Placement,
        witness: Witness,
        explained: Callable[[sqlite3.Error], StateError],
    ) -> None:
        self._db = connection
        self._placement = placement
        self._witness = witness
        self._explained = explained
        self._durable = True
        self._in_place = True
        self._queue: SimpleQueue[Operation | None] = SimpleQueue()
        self._accepting = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="branchworker-journal", daemon=True)
        self._thread.start()

    def submit(self, operation: Operation) -> None:
        with self._accepting:
            if not self._closed:
                self._queue.put(operation)
                return
        operation.done.set_exception(Closed("the service is closed"))

    def stop(self) -> bool:
        """Whether the journal was in place at the end."""
        with self._accepting:
            self._closed = True
            self._queue.put(None)
        self._thread.join()
        return self._placement.holds_before_write(self._is_intact)

    def _run(self) -> None:
        while self._serve_waiting():  # a call, so that no edit stays in memory while it is idle
            pass

    def _serve_waiting(self) -> bool:
        group = []
        while (operation := self._queue.get()) is not None and not operation.alone:
            group.append(operation)
            if len(group) == _LARGEST_GROUP or self._queue.empty():
                self._serve(group)
                return True
        if group:
            self._serve(group)
        if operation is not None:
            self._serve([operation])
        return operation is not None

    def _serve(self, group: list[Operation]) -> None:
        failures: dict[int, Exception] = {}
        try:
            self._follow_placement()
            try:
                self._set_durable(any(operation.durable for operation in group))
                alone = group[0].alone
                results = {0: group[0].run(self._db)} if alone else self._commit(group, failures)
            finally:
                self._placement.note_write()
        except Exception as error:
            if len(group) > 1:  # a full disk may still have room for most of them
                for number, operation in enumerate(group):
                    if number in failures:
                        self._fail(operation, failures[number])
                    else:
                        self._serve([operation])
                return
            failures.setdefault(0, error)
        for number, operation in enumerate(group):
            if number in failures:
                self._fail(operation, failures[number])
            else:
                operation.done.set_result(results[number])

    def _commit(self, group: list[Operation], failures: dict[int, Exception]) -> dict[int, Any]:
        db, results, guarded = self._db, None, False
        while results is None:
            db.execute("BEGIN IMMEDIATE")
            with db:
                before, progress = db.total_changes, None
                results, guarded = self._attempt(group, failures, guarded), True
                if results is None:
                    db.rollback()
                elif self._durable and db.total_changes != before:
                    progress = count_commit(db)
        if progress is not None:
            with suppress(OSError):  # the commit stands, and a witness may be behind
                self._witness.record(progress)
        return results

    def _attempt(
        self, group: list[Operation], failures: dict[int, Exception], guarded: bool
    ) -> dict[int, Any] | None:
        """None if a failure has spoilt the transaction. What has failed is never run again.

        Savepoints are too slow for every write, and most failures come before any change. So
        they are used only in a group where one has not.
        """
        db, results = self._db, {}
        for number, operation in enumerate(group):
            if number in failures:
                continue
            if guarded:
                db.execute("SAVEPOINT operation")
            before = db.total_changes
            try:
                results[number] = operation.run(db)
            except Exception as error:
                failures[number] = error
                if not db.in_transaction or (db.total_changes != before and not guarded):
                    return None
                if guarded:
                    db.execute("ROLLBACK TO operation")
            if guarded:
                db.execute("RELEASE operation")
        return results

    def _fail(self, operation: Operation, error: Exception) -> None:
        if isinstance(error, sqlite3.Error):
            error = self._explained(error) if self._in_place else self._placement.error()
        operation.done.set_exception(error)

    def _set_durable(self, durable: bool) -> None:
        if durable != self._durable:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable

    def _follow_placement(self) -> None:
        """Out of place, it issues no receipt but still serves the publication of earlier ones."""
        if (in_place := self._placement.holds_before_write(self._is_intact)) != self._in_place:
            if not in_place:
                logger.error("{}", self._placement.error())
            if not self._placement.overwritten:
                self._db.execute("DROP TRIGGER no_receipts" if in_place else _NO_RECEIPTS)
            self._in_place = in_place
        if self._placement.overwritten:  # its pages no longer fit together
            raise self._placement.error()

    def _is_intact(self) -> bool:
        """True after a backup tool's checkpoint; false once other content was copied over it."""
        try:
            self._db.execute("PRAGMA shrink_memory")  # so that it reads the files
            sound = self._db.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
            return sound and progress_of(self._db).commits >= self._witness.progress.commits
        except sqlite3.Error:
            return False
