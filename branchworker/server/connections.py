"""The bound on connections, which leaves descriptors for Git and the journal.

A connection is busy while it carries a request with a valid token, and otherwise idle. A caller
gets only a part of what the others leave free, and a new connection takes the place of the one
that has been idle the longest. So neither a tenant nor a stranger can shut anybody out.
"""

import resource
from collections import Counter
from typing import Protocol

from branchworker.server.replies import busy

_MOST_CONNECTIONS = 32768


class Connection(Protocol):
    def evict(self) -> None: ...


def affordable() -> int:
    """Half of the process's descriptors."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST_CONNECTIONS if soft < 0 else min(soft // 2, _MOST_CONNECTIONS)


class Connections:
    """Used on the event loop only."""

    def __init__(self, most: int) -> None:
        self.is_draining = False
        self._most = most
        self._most_busy = most * 3 // 4  # the rest gives newcomers time to show their tokens
        self._idle: dict[Connection, None] = {}  # the oldest first
        self._busy: set[Connection] = set()
        self._requests: Counter[str] = Counter()
        self._in_flight = 0

    def opened(self, connection: Connection) -> None:
        self._idle[connection] = None
        if len(self._idle) + len(self._busy) > self._most:
            del self._idle[oldest := next(iter(self._idle))]
            oldest.evict()

    def closed(self, connection: Connection) -> None:
        self._idle.pop(connection, None)
        self._busy.discard(connection)

    def begin(self, connection: Connection, caller: str, *, lasting: bool) -> None:
        """Lasting requests meet their limit first, so that their caller can still flush."""
        free = self._most_busy - self._in_flight
        if self._requests[caller] >= free * (2 if lasting else 4):
            raise busy("too many requests are open at once")
        self._requests[caller] += 1
        self._in_flight += 1
        if connection in self._idle:
            del self._idle[connection]
            self._busy.add(connection)

    def end(self, connection: Connection, caller: str) -> None:
        self._in_flight -= 1
        self._requests[caller] -= 1
        if not self._requests[caller]:
            del self._requests[caller]
        if connection in self._busy:
            self._busy.remove(connection)
            self._idle[connection] = None
