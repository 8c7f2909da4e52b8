"""Takes each ticket through the scheduler, and counts. It is told the time."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from branchworker.admission.scheduler import Scheduler
from branchworker.admission.ticket import Ticket
from branchworker.admission.work import WorkClass


@dataclass(frozen=True, slots=True)
class ClassSnapshot:
    """One work class. The times add up the waits and the runs that have ended."""

    in_flight: int
    waiters: int
    attempts: int
    wait_seconds: float
    run_seconds: float


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Admission at one moment."""

    capacity: int
    in_flight: int
    peak_in_flight: int
    waiters: int
    classes: dict[str, ClassSnapshot]


class Slots:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._scheduler = Scheduler(capacity)
        self._waiting_since: dict[Ticket, float] = {}
        self._running_since: dict[Ticket, float] = {}
        self._peak = 0
        self._attempts: Counter[WorkClass] = Counter()
        self._wait_seconds: defaultdict[WorkClass, float] = defaultdict(float)
        self._run_seconds: defaultdict[WorkClass, float] = defaultdict(float)

    def enter(self, ticket: Ticket, now: float) -> list[Ticket]:
        """Returns the tickets that may start now."""
        self._attempts[ticket.work] += 1
        self._waiting_since[ticket] = now
        return self._start(self._scheduler.enter(ticket), now)

    def leave(self, ticket: Ticket, now: float) -> list[Ticket]:
        """Safe at any stage, and more than once. Returns the tickets that may start now."""
        self._wait_seconds[ticket.work] += now - self._waiting_since.pop(ticket, now)
        self._run_seconds[ticket.work] += now - self._running_since.pop(ticket, now)
        return self._start(self._scheduler.leave(ticket), now)

    def snapshot(self) -> Snapshot:
        running = Counter(ticket.work for ticket in self._running_since)
        waiting = Counter(ticket.work for ticket in self._waiting_since)
        return Snapshot(
            capacity=self._capacity,
            in_flight=running.total(),
            peak_in_flight=self._peak,
            waiters=waiting.total(),
            classes={
                work.value: ClassSnapshot(
                    in_flight=running[work],
                    waiters=waiting[work],
                    attempts=self._attempts[work],
                    wait_seconds=self._wait_seconds[work],
                    run_seconds=self._run_seconds[work],
                )
                for work in WorkClass
            },
        )

    def _start(self, granted: list[Ticket], now: float) -> list[Ticket]:
        for ticket in granted:
            self._wait_seconds[ticket.work] += now - self._waiting_since.pop(ticket)
            self._running_since[ticket] = now
        self._peak = max(self._peak, len(self._running_since))
        return granted
