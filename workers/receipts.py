"""Receipts: a handle on one submission's outcome, which outlives the process."""

import re
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from branchworker.events.durations import Duration, seconds
from branchworker.events.errors import NotFound, NotPublished, StateError, Unavailable, WaitTimeout
from branchworker.events.outcomes import Outcome
from branchworker.events.text import printable
from branchworker.workers.journal.queries import Queries
from branchworker.workers.journal.receipts import Fate

_PUBLIC_ID = re.compile(r"[0-9a-f-]{1,64}")
_UNKNOWN = Fate(-1, None)  # while the database is away; its waiters are reviewed when it is back


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof that edits are durable. `service.receipt(id)` finds it again after a restart."""

    id: str
    target: str
    _number: int = field(repr=False)
    _receipts: Callable[[], "Receipts"] = field(repr=False, compare=False)

    @property
    def outcome(self) -> Outcome | None:
        """None while the edits are unpublished."""
        return self._receipts().outcome(self._number)

    def wait(self, timeout: Duration | None = None) -> Outcome:
        """Block until the outcome is known. This waits for the window and the cooldown."""
        patience = None if timeout is None else seconds(timeout, "timeout")
        settled = self._receipts().watch(self._number)
        try:
            return settled.result(patience)
        except TimeoutError:
            raise WaitTimeout(
                f"receipt {self.id} is not settled yet; the wait has ended, not the work"
            ) from None
        finally:
            settled.cancel()

    def is_after(self, number: int) -> bool:
        return self._number > number

    def __await__(self) -> Generator[Any, None, Outcome]:
        import asyncio  # already loaded by whoever awaits, and slow to load for everyone else

        return asyncio.wrap_future(self._receipts().watch(self._number)).__await__()


class Receipts:
    """Keeps memory only for receipts that somebody is waiting on."""

    def __init__(self, journal: Queries, present: Callable[[], "Receipts"]) -> None:
        """`present` gives these, or in a forked child, that one's."""
        self._present = present
        self._journal = journal
        self._lock = threading.Lock()
        self._waiting: dict[int, dict[Future[Outcome], int]] = {}  # by branch, with their numbers
        self._closed = False

    @property
    def branches(self) -> list[int]:
        """Those that somebody is waiting on."""
        return [it for it in list(self._waiting) if it != _UNKNOWN.branch]

    def issue(self, number: int, public_id: str, target: str) -> Receipt:
        return Receipt(public_id, target, number, self._present)

    def find(self, public_id: str) -> Receipt:
        if _PUBLIC_ID.fullmatch(public_id) and (found := self._journal.find_receipt(public_id)):
            return self.issue(found[0], public_id, found[1])
        raise NotFound(f"no receipt '{printable(public_id[:64])}'; they are kept for 24 hours")

    def outcome(self, number: int) -> Outcome | None:
        return self._fate(number).outcome

    def watch(self, number: int) -> Future[Outcome]:
        settled: Future[Outcome] = Future()
        try:
            self._follow(settled, number, self._fate_if_known(number))
        except Exception as error:
            _resolve(settled, error)
        return settled

    def watch_receipt(self, receipt: Receipt) -> Future[Outcome]:
        return self.watch(receipt._number)

    def review(self, branch: int) -> None:
        """Some of the branch's receipts may have settled, or have moved to another."""
        with self._lock:
            waiting = dict(self._waiting.get(branch, {}))
        fates = self._journal.fates(waiting.values()) if waiting else {}
        for settled, number in waiting.items():
            if (fate := fates.get(number)) is None:
                _resolve(settled, _expired())
            elif fate != (branch, None):
                self._forget(branch, settled)
                self._follow(settled, number, fate)

    def review_all(self) -> None:
        """A wait outlasts the database's absence, but not a journal that is of no more use."""
        for branch in list(self._waiting):
            try:
                self.review(branch)
            except Unavailable:
                return
            except StateError as error:
                for settled in list(self._waiting.get(branch, ())):
                    _resolve(settled, error)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            waiting = [settled for group in self._waiting.values() for settled in group]
        for settled in waiting:
            _resolve(settled, _closed_first())

    def _follow(self, settled: Future[Outcome], number: int, fate: Fate) -> None:
        if fate.outcome is not None:
            _resolve(settled, fate.outcome)
            return
        with self._lock:
            self._waiting.setdefault(fate.branch, {})[settled] = number
            closed = self._closed
        settled.add_done_callback(partial(self._forget, fate.branch))
        if (now := self._fate_if_known(number)) != fate:  # before its review could find it here
            self._forget(fate.branch, settled)
            self._follow(settled, number, now)
        elif closed:
            _resolve(settled, _closed_first())

    def _fate(self, number: int) -> Fate:
        if (fate := self._journal.fates([number]).get(number)) is None:
            raise _expired()
        return fate

    def _fate_if_known(self, number: int) -> Fate:
        try:
            return self._fate(number)
        except Unavailable:
            return _UNKNOWN

    def _forget(self, branch: int, settled: Future[Outcome]) -> None:
        with self._lock:
            group = self._waiting.get(branch, {})
            if group.pop(settled, None) is not None and not group:
                del self._waiting[branch]


def _resolve(settled: Future[Outcome], result: Outcome | Exception) -> None:
    with suppress(InvalidStateError):  # its owner may have stopped waiting
        if isinstance(result, Exception):
            settled.set_exception(result)
        else:
            settled.set_result(result)


def _expired() -> NotFound:
    return NotFound("this receipt was settled more than 24 hours ago, and is gone")


def _closed_first() -> NotPublished:
    return NotPublished("the service closed before the edits were published")
