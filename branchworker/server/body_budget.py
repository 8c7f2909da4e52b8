"""The bound on request bodies in memory: a request takes room for its body, or waits for some.

A target may fill one share of the room and a branch two, out of three. So one slow tenant leaves
a share to its neighbours, and one branch with a full backlog leaves a share to the others.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from branchworker.server.replies import Rejected, busy


class Owner(NamedTuple):
    target: str
    branch: int


class _Tally:
    def __init__(self, share: int) -> None:
        self._share = share
        self._used: Counter[Hashable] = Counter()

    def fits(self, owner: Owner, amount: int) -> bool:
        used, share = self._used, self._share
        return (
            used[owner.target] + amount <= share
            and used[owner.branch] + amount <= 2 * share
            and used[None] + amount <= 3 * share
        )

    def add(self, owner: Owner, amount: int) -> None:
        for key in (*owner, None):
            self._used[key] += amount
            if not self._used[key]:
                del self._used[key]


@dataclass(eq=False, slots=True)
class _Waiter:
    size: int
    granted: asyncio.Event


class BodyBudget:
    """Used on the event loop only. A target's requests get room in the order that they asked.

    The line is bounded too, by the same shares, since a waiting connection has buffers of its own.
    """

    def __init__(self, share: int, *, waiters: int = 512, patience: float = 60) -> None:
        self._bytes = _Tally(share)
        self._places = _Tally(waiters)
        self._patience = patience
        self._lines: dict[Owner, deque[_Waiter]] = {}

    async def take(self, owner: Owner, size: int) -> None:
        if owner not in self._lines and self._bytes.fits(owner, size):
            self._bytes.add(owner, size)
            return
        if not self._places.fits(owner, 1):
            raise _busy()
        waiter = _Waiter(size, asyncio.Event())
        self._lines.setdefault(owner, deque()).append(waiter)
        self._places.add(owner, 1)
        try:
            async with asyncio.timeout(self._patience):
                await waiter.granted.wait()
        except BaseException as error:
            if not waiter.granted.is_set():
                self._lines[owner].remove(waiter)
            self.give_back(owner, size if waiter.granted.is_set() else 0)
            if isinstance(error, TimeoutError):
                raise _busy() from None
            raise
        finally:
            self._places.add(owner, -1)

    def give_back(self, owner: Owner, size: int) -> None:
        self._bytes.add(owner, -size)
        for waiting, line in list(self._lines.items()):
            while line and self._bytes.fits(waiting, line[0].size):
                waiter = line.popleft()
                self._bytes.add(waiting, waiter.size)
                waiter.granted.set()
                self._lines[waiting] = self._lines.pop(waiting)  # next time, the others go first
            if not line:
                del self._lines[waiting]


def _busy() -> Rejected:
    return busy("too many bodies are waiting to be stored")
