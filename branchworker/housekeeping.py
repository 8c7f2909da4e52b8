"""What keeps a service that runs for months from growing: at its start, and then each hour."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from loguru import logger

from branchworker.events.errors import BranchworkerError
from branchworker.workers.clock import Timer
from branchworker.workers.context import Context
from branchworker.workers.erasure import Erasure
from branchworker.workers.journal.expiry import Horizon
from branchworker.workers.publishing import lfs
from branchworker.workers.publishing.mirror import Mirror

INTERVAL = 3600.0
_PATIENCE_AT_CLOSE = 0.5  # so that a program which never runs for long gets its space back too


class Housekeeping:
    def __init__(
        self,
        context: Context,
        retire_idle_workers: Callable[[], None],
        mirror_of: Callable[[str], Mirror],
    ) -> None:
        self._context = context
        self.erasure = Erasure(context, mirror_of)
        self._horizon = Horizon(context.clock)
        self._expiring: Future[None] | None = None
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
            horizon = self._horizon.now()
            if self._expiring is None or self._expiring.done():
                self._expiring = self._context.journal.expire(horizon)
            if self._thread is None or not self._thread.is_alive():
                thread = threading.Thread(
                    target=self._work, name="branchworker-chores", daemon=True
                )
                thread.start()
                self._thread = thread

    def erase(self, canonical_remote: str) -> None:
        """Within a minute, remove what discarded edits for this remote have left on the disk.

        Call it inside the journal's operation that discards them, after its checks. Then no kill
        can come between the two. It may be called twice, and waits for nothing but the disk.
        """
        self.erasure.request(canonical_remote)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        if self._timer is not None:
            self._timer.cancel()
        if self._thread is not None:
            self._thread.join()
        self.erasure.stop()
        if self._expiring is not None:
            wait([self._expiring], _PATIENCE_AT_CLOSE)

    def _work(self) -> None:
        for chore in self._chores:
            try:
                chore()
            except (BranchworkerError, OSError) as error:
                logger.warning("Housekeeping is put off for an hour: {}", error)
