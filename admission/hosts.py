"""The gate that keeps a dead host from taking every slot. No thread, clock or I/O.

Network commands pass it before they queue for a slot, so the scheduler has no exceptions to make.

- A healthy host may start a command while it holds fewer slots than remain free of network work.
  Should it then hang, about half of the slots are left, and the next host leaves half of those.
- An unknown or failing host gets one command at a time.
- Failing hosts together hold at most a quarter of the cap.
- Unknown and failing hosts together leave a quarter of the cap to the rest.
- Each host is first in, first out, and hosts take turns.
"""

from collections import Counter, OrderedDict
from dataclasses import dataclass
from enum import StrEnum

from branchworker.admission.ticket import Ticket


class Health(StrEnum):
    """What a host's last command showed."""

    UNKNOWN = "unknown"
    HEALTHY = "healthy"
    FAILING = "failing"


@dataclass(frozen=True, slots=True)
class HostSnapshot:
    """`passed` commands run or queue for a slot; `waiting` ones are held at the gate."""

    host: str
    health: Health
    passed: int
    waiting: int


class HostGate:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._failing_share = max(1, capacity // 4)
        self._unproven_share = capacity - capacity // 4
        self._health: dict[str, Health] = {}
        self._passed: dict[Ticket, str] = {}
        self._queues: OrderedDict[str, OrderedDict[Ticket, None]] = OrderedDict()

    def enter(self, ticket: Ticket) -> list[Ticket]:
        """Queue a ticket. Returns those that pass now."""
        if ticket.host is None:
            return [ticket]
        first_guess = Health.HEALTHY if ticket.host_is_local else Health.UNKNOWN
        self._health.setdefault(ticket.host, first_guess)
        self._queues.setdefault(ticket.host, OrderedDict())[ticket] = None
        return self._open()

    def leave(self, ticket: Ticket, health: Health | None) -> list[Ticket]:
        """Forget a ticket and note what it learned, if anything. Returns those that pass now."""
        if ticket.host is None:
            return []
        if self._passed.pop(ticket, None) is None:
            self._dequeue(ticket.host, ticket)
            return []
        if health is not None:
            self._health[ticket.host] = health
        return self._open()

    def snapshot(self) -> tuple[HostSnapshot, ...]:
        """The hosts that are busy or failing."""
        held = Counter(self._passed.values())
        return tuple(
            HostSnapshot(host, health, held[host], len(self._queues.get(host, ())))
            for host, health in sorted(self._health.items())
            if held[host] or host in self._queues or health is Health.FAILING
        )

    def _open(self) -> list[Ticket]:
        passing = []
        while (host := self._next_host()) is not None:
            self._queues.move_to_end(host)
            ticket = next(iter(self._queues[host]))
            self._dequeue(host, ticket)
            if not ticket.cancellation.cancelled:
                self._passed[ticket] = host
                passing.append(ticket)
        return passing

    def _next_host(self) -> str | None:
        free = self._capacity - len(self._passed)
        if not free or not self._queues:
            return None
        hosts = list(self._passed.values())
        states = [self._health[host] for host in hosts]
        failing = states.count(Health.FAILING)
        room_for_unproven = failing + states.count(Health.UNKNOWN) < self._unproven_share
        limits = {
            Health.HEALTHY: free,
            Health.UNKNOWN: int(room_for_unproven),
            Health.FAILING: int(room_for_unproven and failing < self._failing_share),
        }
        for host in self._queues:
            if hosts.count(host) < limits[self._health[host]]:
                return host
        return None

    def _dequeue(self, host: str, ticket: Ticket) -> None:
        queue = self._queues.get(host)
        if queue is not None:
            queue.pop(ticket, None)
            if not queue:
                del self._queues[host]
