"""The threads and the heartbeat that all of a service's folders and clones share."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TypeVar

from branchworker.admission import Threads
from branchworker.folders.descriptors import close_kept
from branchworker.system.mounts import mounts_inside
from branchworker.workers.clock import SystemClock
from branchworker.workers.tracker import Tracker

T = TypeVar("T")

HEARTBEAT = 1.0
MOST_SCANS = 8
_TURN = 0.5  # seconds for which a scan may keep others waiting


class Scheduler:
    """It keeps real time whatever the service's clock is, as the programs that write files do."""

    def __init__(self, clock: SystemClock) -> None:
        self.clock = clock
        # Each user has only a few calls under way, and admission bounds their Git commands.
        self.threads = Threads(sys.maxsize, "branchworker-sync")
        self.listeners: set[Callable[[bool], None]] = set()  # told whether the mounts have changed
        self._scans = Threads(MOST_SCANS, "branchworker-scan")
        self._heartbeat: Tracker | None = None
        self._mounts: list[bytes] | None = None

    def scan(self, look: Callable[[], T]) -> Future[T]:
        """One that takes long gives up its place: it may wait for room, a hook or the remote."""

        def in_turn() -> T:
            make_room = partial(self._scans.set_aside, threading.current_thread())
            timer = self.clock.call_at(self.clock.now() + _TURN, make_room)
            try:
                return look()
            finally:
                timer.cancel()

        return self._scans.submit(in_turn)

    def start_heartbeat(self) -> None:
        self._heartbeat = Tracker(self.clock, HEARTBEAT, partial(self.threads.submit, self._beat))

    def close(self) -> None:
        if self._heartbeat is not None:
            self._heartbeat.stop()

    def _beat(self) -> None:
        before, self._mounts = self._mounts, mounts_inside(Path("/"))
        for listener in self.listeners.copy():
            listener(self._mounts != before)
        close_kept()
