"""Credit for a branch's producers. Pykka's mailbox is unbounded, so the bound stands before it."""

import threading
from collections import deque
from collections.abc import Callable

from branchworker.events.errors import BranchworkerError

_Waiter = tuple[int, Callable[[], None], Callable[[BranchworkerError], None]]


class Gate:
    """Lets work in, first come first served, while the backlog is within the budget.

    Waiting holds no thread. Callbacks run under the lock, which keeps their order and means
    that nothing enters once `shut` has returned.
    """

    def __init__(self, budget: int, backlog: int) -> None:
        self._budget = budget
        self._backlog = backlog
        self._lock = threading.RLock()
        self._waiters: deque[_Waiter] = deque()
        self._refusal: Callable[[], BranchworkerError] | None = None
        self._for_good = False

    def enter(
        self,
        cost: int,
        proceed: Callable[[], None],
        refuse: Callable[[BranchworkerError], None],
        *,
        waits: bool = True,
    ) -> None:
        with self._lock:
            if waits or self._refusal is not None:
                self._waiters.append((cost, proceed, refuse))
                self._serve()
            else:
                self._backlog += cost
                proceed()

    def release(self, cost: int) -> None:
        with self._lock:
            self._backlog -= cost
            self._serve()

    def shut(self, refusal: Callable[[], BranchworkerError], *, for_good: bool = False) -> None:
        with self._lock:
            if not self._for_good:
                self._refusal, self._for_good = refusal, for_good
                self._serve()

    def reopen(self) -> None:
        with self._lock:
            if not self._for_good:
                self._refusal = None

    def _serve(self) -> None:
        while self._waiters and (self._refusal or self._backlog <= self._budget):
            cost, proceed, refuse = self._waiters.popleft()
            if self._refusal is not None:
                refuse(self._refusal())
            else:
                self._backlog += cost
                proceed()
