"""A process's one writer. Changes that wait together share a transaction and a sync."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

from loguru import logger

from branchworker.events.errors import Closed, StateError, Unavailable
from branchworker.workers.clock import monotonic
from branchworker.workers.journal import appends
from branchworker.workers.journal.sql import Connection

THREAD_NAME = "branchworker-journal"

_LARGEST_GROUP = 512
_QUICKEST_POLL = 0.02
_SLOWEST_POLL = 0.2
_POLLS_PER_LULL = 10  # the longer nothing has happened, the less often it looks


class Operation(NamedTuple):
    run: Callable[[Connection], Any]
    done: Future[Any]
    durable: bool
    branches: tuple[int, ...] = ()  # whose standing it may change
    then: Callable[[Any], object] | None = None  # gets its result, before anybody else does
    alone: bool = False  # it runs outside any transaction


class Committed(NamedTuple):
    results: dict[int, Any]  # by place in the group, like the failures
    changed: set[int]  # the places of those that changed a row

    def branches(self, group: Sequence[Operation]) -> list[int]:
        return sorted({it for number in self.changed for it in group[number].branches})


class Store(Protocol):
    def write(self, group: Sequence[Operation], failures: dict[int, Exception]) -> Committed: ...

    def announce(self, changes: list[tuple[Operation, Any]]) -> None: ...

    def sync(self) -> None: ...

    def poll(self) -> bool:
        """Look for other members' changes. Return whether there were any."""

    def explained(self, error: Exception) -> Exception: ...

    @property
    def has_peers(self) -> bool: ...


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: SimpleQueue[Operation | None] = SimpleQueue()
        self._accepting = threading.Lock()
        self._closed = False
        self._polled_at = self._busy_at = monotonic()
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def submit(self, operation: Operation) -> None:
        with self._accepting:
            if not self._closed:
                self._queue.put(operation)
                return
        operation.done.set_exception(Closed("the service is closed"))

    def call(self, function: Callable[[], object]) -> Future[None]:
        """On its thread and behind what is queued, without waiting for the turn to write."""
        done: Future[None] = Future()
        self.submit(Operation(_nothing, done, False, then=lambda _: function(), alone=True))
        return done

    def stop(self) -> None:
        with self._accepting:
            self._closed = True
            self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while self._serve_waiting():  # a call, so that no edit stays in memory while it is idle
            pass

    def _serve_waiting(self) -> bool:
        try:
            operation = self._queue.get(timeout=self._poll_if_due())
        except Empty:
            return True
        group = []
        while operation is not None and not operation.alone:
            group.append(operation)
            if len(group) == _LARGEST_GROUP or self._queue.empty():
                self._serve(group)
                return True
            operation = self._queue.get()
        if group:
            self._serve(group)
        if operation is not None:
            self._serve([operation])
        return operation is not None

    def _poll_if_due(self) -> float:
        """Return the time until the next."""
        now = monotonic()
        lull = now - self._busy_at if self._store.has_peers else float("inf")
        interval = min(max(lull / _POLLS_PER_LULL, _QUICKEST_POLL), _SLOWEST_POLL)
        if now < self._polled_at + interval:
            return self._polled_at + interval - now
        self._polled_at = now
        if self._store.poll():
            self._busy_at = now
        return 0

    def _serve(self, group: list[Operation]) -> None:
        failures: dict[int, Exception] = {}
        try:
            is_call = group[0].run is _nothing
            results, changed = ({0: None}, set()) if is_call else self._store.write(group, failures)
        except Exception as error:
            # A full disk may still have room for most of them. A lost commit must not be repeated.
            if len(group) > 1 and not isinstance(error, Unavailable):
                for number, operation in enumerate(group):
                    if number in failures:
                        operation.done.set_exception(self._store.explained(failures[number]))
                    else:
                        self._serve([operation])
                return
            results, changed = {}, set()
            failures = dict.fromkeys(range(len(group)), error) | failures
        for number, result in results.items():
            if (then := group[number].then) is not None:
                with logger.catch(message="A change could not be announced"):
                    then(result)
        if changes := [(group[it], results[it]) for it in sorted(changed) if group[it].branches]:
            self._busy_at = monotonic()
            self._store.announce(changes)  # first, so that actors work while the disk does
        if durable := [number for number in results if group[number].durable]:
            try:
                self._store.sync()
            except StateError as error:
                failures |= dict.fromkeys(durable, error)
        for number, operation in enumerate(group):
            if number in failures:
                operation.done.set_exception(self._store.explained(failures[number]))
            else:
                operation.done.set_result(results[number])


def _nothing(db: Connection) -> None:
    pass


def run_group(
    db: Connection,
    begin: Callable[[], object],
    group: Sequence[Operation],
    failures: dict[int, Exception],
) -> Committed:
    """Leave open a transaction with all that succeeds. What has failed is never run again.

    Savepoints are too slow for every write, and most failures come before any change. So they are
    used only in a group where one has not.
    """
    guarded = False
    while True:
        begin()
        if (done := _try(db, group, failures, guarded)) is not None:
            return done
        db.rollback()
        guarded = True


def _try(
    db: Connection, group: Sequence[Operation], failures: dict[int, Exception], guarded: bool
) -> Committed | None:
    """None if a failure has spoilt the transaction."""
    done, refusals = Committed({}, set()), {}
    for numbers in _batches(group, failures, 1 if guarded else appends.MOST_TOGETHER):
        if guarded:
            db.execute("SAVEPOINT operation")
        before, runs = db.total_changes, [group[it].run for it in numbers]
        try:
            results = appends.store_all(db, runs) if runs[1:] else [runs[0](db)]  # type: ignore[arg-type]
        except Unavailable:
            raise
        except Exception as error:
            if runs[1:]:
                return None
            failures[numbers[0]] = error
            if not db.in_transaction or (db.total_changes != before and not guarded):
                return None
            if guarded:
                db.execute("ROLLBACK TO operation")
        else:
            for number, result in zip(numbers, results, strict=True):
                if runs[1:] and isinstance(result, Exception):
                    refusals[number] = result
                    continue
                done.results[number] = result
                if db.total_changes != before and not isinstance(result, appends.Repeated):
                    done.changed.add(number)
        if guarded:
            db.execute("RELEASE operation")
    failures.update(refusals)
    return done


def _batches(
    group: Sequence[Operation], failures: dict[int, Exception], most: int
) -> Iterator[list[int]]:
    """Plain calls in a row are stored together, which saves most of their statements."""
    calls: list[int] = []
    for number, operation in enumerate(group):
        if number in failures:
            continue
        is_call = isinstance(operation.run, appends.Call)
        if calls and (not is_call or len(calls) == most):
            yield calls
            calls = []
        if is_call:
            calls.append(number)
        else:
            yield [number]
    if calls:
        yield calls
