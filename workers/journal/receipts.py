"""Receipts: a handle on one submission's outcome, which outlives the process."""

import json
import re
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any

from branchworker.events.durations import Duration, seconds
from branchworker.events.errors import NotFound, NotPublished, WaitTimeout
from branchworker.events.outcomes import Conflict, Outcome
from branchworker.events.text import printable
from branchworker.workers.journal.database import JournalReader

_PUBLIC_ID = re.compile(r"[0-9a-f-]{1,64}")


@dataclass(frozen=True, slots=True)
class Receipt:
    """Proof that edits are durable. `service.receipt(id)` finds it again after a restart."""

    id: str
    target: str
    _number: int = field(repr=False)
    _receipts: "Receipts" = field(repr=False, compare=False)

    @property
    def outcome(self) -> Outcome | None:
        """None while the edits are unpublished."""
        return self._receipts.outcome(self._number)

    def wait(self, timeout: Duration | None = None) -> Outcome:
        """Block until the outcome is known. This waits for the window and the cooldown."""
        patience = None if timeout is None else seconds(timeout, "timeout")
        settled = self._receipts.watch(self._number)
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

        return asyncio.wrap_future(self._receipts.watch(self._number)).__await__()


class Receipts:
    """Keeps memory only for receipts that somebody is waiting on."""

    def __init__(self, journal: JournalReader) -> None:
        self._journal = journal
        self._lock = threading.Lock()
        self._waiting: dict[int, set[Future[Outcome]]] = {}
        self._closed = False

    def issue(self, number: int, public_id: str, target: str) -> Receipt:
        return Receipt(public_id, target, number, self)

    def find(self, public_id: str) -> Receipt:
        if _PUBLIC_ID.fullmatch(public_id):
            with self._journal.read() as db:
                query = "SELECT id, public_id, target FROM receipts WHERE public_id = ?"
                if row := db.execute(query, (public_id,)).fetchone():
                    return self.issue(*row)
        raise NotFound(f"no receipt '{printable(public_id[:64])}'; they are kept for 24 hours")

    def outcome(self, number: int) -> Outcome | None:
        with self._journal.read() as db:
            row = db.execute(
                "SELECT settled_at, status, commit_id, conflicts, reason FROM receipts"
                " WHERE id = ?",
                (number,),
            ).fetchone()
        if row is None:
            raise NotFound("this receipt was settled more than 24 hours ago, and is gone")
        return None if row[0] is None else decode_outcome(*row[1:])

    def watch(self, number: int) -> Future[Outcome]:
        settled: Future[Outcome] = Future()
        with self._lock:  # before the read, so that a settlement in between is not missed
            self._waiting.setdefault(number, set()).add(settled)
            closed = self._closed
        settled.add_done_callback(lambda _: self._forget(number, settled))
        with suppress(InvalidStateError):
            try:
                if (outcome := self.outcome(number)) is not None:
                    settled.set_result(outcome)
                elif closed:
                    settled.set_exception(_closed_first())
            except Exception as error:
                settled.set_exception(error)
        return settled

    def announce(self, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        for number, outcome in outcomes:
            if number in self._waiting:
                with self._lock:
                    waiting = self._waiting.pop(number, ())
                for settled in waiting:
                    with suppress(InvalidStateError):
                        settled.set_result(outcome)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            waiting = [settled for group in self._waiting.values() for settled in group]
        for settled in waiting:
            with suppress(InvalidStateError):
                settled.set_exception(_closed_first())

    def _forget(self, number: int, settled: Future[Outcome]) -> None:
        with self._lock:
            if (group := self._waiting.get(number)) is not None:
                group.discard(settled)
                if not group:
                    del self._waiting[number]


def decode_outcome(
    status: Any, commit: str | None, conflicts: str | None, reason: str | None
) -> Outcome:
    found = tuple(Conflict(*conflict) for conflict in json.loads(conflicts)) if conflicts else ()
    return Outcome(status, commit, found, reason)


def settle_without_window(db: Connection, saves: list[int], now: float) -> None:
    db.executemany(
        "UPDATE receipts SET remaining = 0, status = 'no_window', settled_at = ? WHERE id = ?",
        [(now, receipt) for receipt in saves],
    )


def _closed_first() -> NotPublished:
    return NotPublished("the service closed before the edits were published")
