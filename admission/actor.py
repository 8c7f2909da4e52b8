"""The process-wide admission actor. It hands out slots; commands run on their callers' threads."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue

import pykka

from branchworker.admission.cancellation import AdmissionCancelled
from branchworker.admission.slots import Slots, Snapshot
from branchworker.admission.ticket import Ticket
from branchworker.events.errors import InvalidInput

CAPACITY_VARIABLE = "BRANCHWORKER_GIT_MAX_CONCURRENT"
DEFAULT_CAPACITY = 12


@dataclass(frozen=True, slots=True)
class _Enter:
    ticket: Ticket
    wake: Callable[[], None]


@dataclass(frozen=True, slots=True)
class _Leave:
    ticket: Ticket


class _Report:
    pass


class AdmissionActor(pykka.ThreadingActor):
    use_daemon_thread = True

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._slots = Slots(capacity)
        self._wakers: dict[Ticket, Callable[[], None]] = {}

    @classmethod
    def start_unlisted(cls, capacity: int) -> "pykka.ActorRef[AdmissionActor]":
        """Start outside `ActorRegistry`, whose `stop_all()` would strand every waiting caller."""
        actor = cls(capacity)
        actor._start_actor_loop()
        return actor.actor_ref

    def on_receive(self, message: _Enter | _Leave | _Report) -> Snapshot | None:
        match message:
            case _Enter(ticket, wake):
                self._wakers[ticket] = wake
                granted = self._slots.enter(ticket, time.monotonic())
            case _Leave(ticket):
                self._wakers.pop(ticket, None)
                granted = self._slots.leave(ticket, time.monotonic())
            case _Report():
                return self._slots.snapshot()
        for ticket in granted:
            self._wakers.pop(ticket)()
        return None


class Admission:
    """A handle on the actor, for any thread."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._actor = AdmissionActor.start_unlisted(capacity)

    @contextmanager
    def slot(self, ticket: Ticket) -> Iterator[None]:
        """Wait for a slot and hold it for the block. Raises `AdmissionCancelled`."""
        bell: SimpleQueue[None] = SimpleQueue()

        def wake() -> None:
            bell.put(None)

        try:
            with ticket.cancellation.waking(wake):
                self._actor.tell(_Enter(ticket, wake))
                bell.get()
            # Whichever rang first, a cancellation beats a grant.
            if ticket.cancellation.cancelled:
                raise AdmissionCancelled("the Git command was cancelled before it started")
            yield
        finally:
            self._actor.tell(_Leave(ticket))

    def snapshot(self) -> Snapshot:
        report: Snapshot = self._actor.ask(_Report(), block=True)
        return report


_shared: Admission | None = None
_starting = threading.Lock()


def shared_admission() -> Admission:
    global _shared
    with _starting:
        if _shared is None:
            _shared = Admission(_configured_capacity())
        return _shared


def capacity() -> int:
    """The most Git commands that this process runs at once. Fixed at first use."""
    return shared_admission().capacity


def snapshot() -> Snapshot:
    """What runs and waits now, and the totals since the process started."""
    return shared_admission().snapshot()


def _configured_capacity() -> int:
    text = os.environ.get(CAPACITY_VARIABLE, "").strip() or str(DEFAULT_CAPACITY)
    if not text.isdecimal() or int(text) < 1:
        raise InvalidInput(f"{CAPACITY_VARIABLE} must be a whole number from 1 up, not {text!r}")
    return int(text)


def _forget_parents_actor() -> None:
    global _shared, _starting
    _shared, _starting = None, threading.Lock()
    # Another thread may have been starting a branch's actor, and none could start here.
    pykka.ActorRegistry._actor_refs_lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_parents_actor)
