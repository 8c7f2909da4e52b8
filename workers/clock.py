"""Time as workers see it. Pykka has no timers, so one thread serves every deadline."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import NamedTuple, Protocol

from loguru import logger

_SAME_TIME = 0.001  # freezegun gives some threads the real time


def monotonic() -> float:
    """freezegun replaces `time.monotonic` with a date, on some threads only."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


class Timer:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback: Callable[[], None] | None = callback

    def cancel(self) -> None:
        self._callback = None

    @property
    def armed(self) -> bool:
        return self._callback is not None

    def fire(self) -> None:
        callback, self._callback = self._callback, None
        if callback is not None:
            callback()


class Clock(Protocol):
    def now(self) -> float:
        """Monotonic seconds. Every deadline uses these, so a change of date moves none."""

    def wall(self) -> float:
        """Seconds since the epoch, for commit dates and reports."""

    def call_at(self, deadline: float, callback: Callable[[], None]) -> Timer:
        """Run a callback that does not block, once `now()` has reached the deadline."""


class Moment(NamedTuple):
    """`order` tells which of two came first, even on a clock that stands still."""

    order: int
    time: float


NEVER = Moment(0, float("-inf"))
_moments = itertools.count(1)


def moment(now: float) -> Moment:
    return Moment(next(_moments), now)


class TimerQueue:
    """Timers in the order they are due. Its owner does the locking."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()

    def add(self, deadline: float, callback: Callable[[], None]) -> Timer:
        timer = Timer(callback)
        heapq.heappush(self._heap, (deadline, next(self._order), timer))
        return timer

    def earliest(self) -> float | None:
        while self._heap and not self._heap[0][2].armed:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def pop_due(self, now: float) -> Timer | None:
        earliest = self.earliest()
        return None if earliest is None or earliest > now else heapq.heappop(self._heap)[2]


class SystemClock:
    def __init__(self) -> None:
        self._timers = TimerQueue()
        self._changed = threading.Condition()
        self._closed = False
        self._skipped = 0.0
        self._frozen_at: float | None = None
        threading.Thread(target=self._run, name="branchworker-clock", daemon=True).start()

    def now(self) -> float:
        return monotonic() + self._skipped

    def wall(self) -> float:
        wall = time.time()
        if isinstance(time.time, BuiltinFunctionType):
            self._frozen_at = None
        elif abs(wall - time.clock_gettime(time.CLOCK_REALTIME)) > _SAME_TIME:
            with self._changed:  # a test has frozen the date, and its ticks pass time
                self.advance(max(wall - (self._frozen_at or wall), 0))
                self._frozen_at = wall
        return wall

    def advance(self, seconds: float) -> None:
        with self._changed:
            self._skipped += seconds
            self._changed.notify()

    def call_at(self, deadline: float, callback: Callable[[], None]) -> Timer:
        with self._changed:
            earliest = self._timers.earliest()
            if earliest is None or deadline < earliest:
                self._changed.notify()
            return self._timers.add(deadline, callback)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _run(self) -> None:
        while (timer := self._next_due()) is not None:
            with logger.catch(message="A timer failed"):
                timer.fire()

    def _next_due(self) -> Timer | None:
        with self._changed:
            while not self._closed:
                if (timer := self._timers.pop_due(self.now())) is not None:
                    return timer
                earliest = self._timers.earliest()
                self._changed.wait(None if earliest is None else earliest - self.now())
        return None
