"""Credit for a branch's producers. Pykka's mailbox is unbounded, so the bound stands before it."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping

from branchworker.events.errors import BranchworkerError

_Refusal = Callable[[], BranchworkerError]
_Waiter = tuple[int, Callable[[], None], Callable[[BranchworkerError], None]]


class Gate:
    """Lets a target's work in, in order, while the backlog is within the budget.

    Past the budget, a target within its equal share still gets in, so no neighbour can shut it out.
    Waiting holds no thread. Callbacks run under the lock, which keeps their order and means
    that nothing enters once `close` has returned.
    """

    def __init__(self, budget: int) -> None:
        self.sharers = 1
        self._budget = budget
        self._stored: dict[str, int] = {}  # as the journal last had it, for all members
        self._backlog: Counter[str] = Counter()  # that, and this member's calls on their way there
        self._total = 0
        self._lock = threading.RLock()
        self._lines: dict[str, deque[_Waiter]] = {}
        self._closed: _Refusal | None = None
        self._paused: _Refusal | None = None
        self._paused_targets: set[str] = set()

    def enter(
        self,
        target: str,
        cost: int,
        proceed: Callable[[], None],
        refuse: Callable[[BranchworkerError], None],
        *,
        waits: bool = True,
    ) -> None:
        with self._lock:
            if waits or self._refusal(target) is not None:
                self._lines.setdefault(target, deque()).append((cost, proceed, refuse))
                self._serve(target)
            else:
                self._add(target, cost)
                proceed()

    def leave(self, target: str, cost: int) -> None:
        """The call is in the journal's count now, or has failed."""
        with self._lock:
            self._add(target, -cost)
            self._serve_all()

    def follow(self, target: str, stored: int) -> None:
        with self._lock:
            self._add(target, stored - self._stored.pop(target, 0))
            if stored:
                self._stored[target] = stored

    def follow_all(self, stored: Mapping[str, int]) -> None:
        with self._lock:
            for target in {*stored, *self._stored}:
                self.follow(target, stored.get(target, 0))
            self._serve_all()

    def pause(self, refusal: _Refusal) -> None:
        """Turn away the targets that are past their share, until `resume`."""
        with self._lock:
            self._paused = refusal
            self._paused_targets.update(filter(self._is_past_share, self._backlog))
            self._serve_all()

    def resume(self) -> None:
        with self._lock:
            self._paused = None
            self._paused_targets.clear()

    def turn_away(self, error: BranchworkerError) -> None:
        """Those who are waiting for room now."""
        with self._lock:
            lines, self._lines = self._lines, {}
            for line in lines.values():
                while line:
                    line.popleft()[2](error)

    def close(self, refusal: _Refusal) -> None:
        with self._lock:
            self._closed = refusal
            self._serve_all()

    @property
    def is_closed(self) -> bool:
        return self._closed is not None

    @property
    def has_backlog(self) -> bool:
        return bool(self._stored)

    def backlog_of(self, target: str) -> int:
        return self._backlog[target]

    def is_paused(self, target: str) -> bool:
        return self._paused is not None and (
            self.sharers <= 1 or target in self._paused_targets or self._is_past_share(target)
        )

    def _is_past_share(self, target: str) -> bool:
        return self._backlog[target] > self._budget / max(self.sharers, 1)

    def _refusal(self, target: str) -> _Refusal | None:
        return self._closed or (self._paused if self.is_paused(target) else None)

    def _add(self, target: str, cost: int) -> None:
        self._total += cost
        self._backlog[target] += cost
        if not self._backlog[target]:
            del self._backlog[target]

    def _serve_all(self) -> None:
        for target in list(self._lines):
            self._serve(target)

    def _serve(self, target: str) -> None:
        while line := self._lines.get(target):
            refusal = self._refusal(target)
            if refusal is None and self._total > self._budget and self._is_past_share(target):
                return
            cost, proceed, refuse = line.popleft()
            if refusal is not None:
                refuse(refusal())
            else:
                self._add(target, cost)
                proceed()
        self._lines.pop(target, None)
