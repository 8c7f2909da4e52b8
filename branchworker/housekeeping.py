"""What keeps a service that runs for months from growing: at its start, and then each hour."""

import threading
from collections.abc import Callable

from loguru import logger

from branchworker.events.errors import BranchworkerError
from branchworker.workers.clock import Timer
from branchworker.workers.context import Context
from branchworker.workers.journal import receipts
from branchworker.workers.publishing import lfs

INTERVAL = 3600.0


class Housekeeping:
    def __init__(self, context: Context, retire_idle_workers: Callable[[], None]) -> None:
        self._context = context
        self._chores = (retire_idle_workers, lambda: lfs.prune(context.journal))
        self._lock = threading.Lock()
        self._stopped = False
        self._timer: Timer | None = None
        self._thread: threading.Thread | None = None

    def run(self) -> None:
        """Never blocks: it is called on the thread that serves every branch's deadlines."""
        clock = self._context.clock
        with self._lock:
            if self._stopped:
                return
            self._timer = clock.call_at(clock.now() + INTERVAL, self.run)
            now = clock.wall()
            self._context.journal.write(lambda db: receipts.trim(db, now), durable=False)
            if self._thread is None or not self._thread.is_alive():
                thread = threading.Thread(
                    target=self._work, name="branchworker-chores", daemon=True
                )
                thread.start()
                self._thread = thread

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        if self._timer is not None:
            self._timer.cancel()
        if self._thread is not None:
            self._thread.join()

    def _work(self) -> None:
        for chore in self._chores:
            try:
                chore()
            except (BranchworkerError, OSError) as error:
                logger.warning("Housekeeping is put off for an hour: {}", error)
