"""Who runs next. No thread, clock or I/O.

- At most `capacity` tickets run, and no slot is idle while a ticket waits.
- Each class is first in, first out.
- A freed slot goes to the first class with a waiter, from the cursor on; the cursor moves past it.
- A cancelled ticket is never granted and never moves the cursor.
"""

from collections import OrderedDict

from branchworker.admission.ticket import Ticket
from branchworker.admission.work import WorkClass

_ROTATION = tuple(WorkClass)


class Scheduler:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._running: set[Ticket] = set()
        self._queues: dict[WorkClass, OrderedDict[Ticket, None]] = {
            work: OrderedDict() for work in _ROTATION
        }
        self._cursor = 0

    def enter(self, ticket: Ticket) -> list[Ticket]:
        """Queue a ticket. Returns those that may start now."""
        if ticket.cancellation.cancelled:
            return []
        if len(self._running) < self._capacity:
            self._running.add(ticket)
            return [ticket]
        self._queues[ticket.work][ticket] = None
        return []

    def leave(self, ticket: Ticket) -> list[Ticket]:
        """Forget a ticket, whether running, waiting or gone. Returns those that may start now."""
        self._queues[ticket.work].pop(ticket, None)
        if ticket not in self._running:
            return []
        self._running.remove(ticket)
        successor = self._take_next()
        if successor is None:
            return []
        self._running.add(successor)
        return [successor]

    def _take_next(self) -> Ticket | None:
        for step in range(len(_ROTATION)):
            position = (self._cursor + step) % len(_ROTATION)
            queue = self._queues[_ROTATION[position]]
            while queue:
                ticket, _ = queue.popitem(last=False)
                if not ticket.cancellation.cancelled:
                    self._cursor = position + 1
                    return ticket
        return None
