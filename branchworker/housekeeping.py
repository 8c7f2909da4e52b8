"""What keeps a service that runs for months from growing: at its start, and then each hour."""

from collections.abc import Callable
from concurrent.futures import Future, wait

from loguru import logger

from branchworker.admission import Threads
from branchworker.events.errors import BranchworkerError
from branchworker.workers.context import Context
from branchworker.workers.erasure import Erasure
from branchworker.workers.journal.expiry import Horizon
from branchworker.workers.publishing import lfs
from branchworker.workers.tracker import Tracker

INTERVAL = 3600.0
_PATIENCE_AT_CLOSE = 0.5  # so that a program which never runs for long gets its space back too


class Housekeeping:
    def __init__(self, context: Context, retire_idle_workers: Callable[[], None]) -> None:
        self._context = context
        self.erasure = Erasure(context)
        self._horizon = Horizon(context.clock)
        self._expiring: Future[None] | None = None
        self._chores = (retire_idle_workers, lambda: lfs.prune(context.journal))
        self._thread = Threads(1, "branchworker-chores")
        self._trackers: list[Tracker] = []

    def start(self) -> None:
        for begin in (self._expire, lambda: self._thread.submit(self._work)):
            begin()
            self._trackers.append(Tracker(self._context.clock, INTERVAL, begin))

    def stop(self) -> None:
        for tracker in self._trackers:
            tracker.stop()
        self._thread.close()
        self.erasure.stop()
        if self._expiring is not None:
            wait([self._expiring], _PATIENCE_AT_CLOSE)

    def _expire(self) -> Future[None]:
        self._expiring = self._context.journal.expire(self._horizon.now())
        return self._expiring

    def _work(self) -> None:
        for chore in self._chores:
            try:
                chore()
            except (BranchworkerError, OSError) as error:
                logger.warning("Housekeeping is put off for an hour: {}", error)
