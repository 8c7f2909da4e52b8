"""Delivers notices to the log and to signal receivers, on a thread that no worker waits for."""

import threading
from contextlib import suppress
from queue import SimpleQueue

from blinker import Signal
from loguru import logger

from branchworker.events.notices import Notice
from branchworker.events.signals import Signals

logger.disable("branchworker")  # a library is silent until its host enables it

MAX_UNDELIVERED = 100_000
"""A receiver that blocks for ever must not fill the memory; later notices are dropped."""


class Notifier:
    def __init__(self) -> None:
        self.signals = Signals()
        self._queue: SimpleQueue[Notice | threading.Event | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="branchworker-signals", daemon=True)
        self._thread.start()

    def send(self, notice: Notice) -> None:
        if self._queue.qsize() < MAX_UNDELIVERED:
            self._queue.put(notice)

    def drain(self, timeout: float = 1.0) -> None:
        """Give receivers a moment to hear of all that has been sent."""
        if threading.current_thread() is not self._thread and self._thread.is_alive():
            delivered = threading.Event()
            self._queue.put(delivered)
            delivered.wait(timeout)

    def close(self) -> None:
        self.drain()
        self._queue.put(None)

    def _run(self) -> None:
        while (item := self._queue.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
            else:
                self._deliver(item)

    def _deliver(self, notice: Notice) -> None:
        with suppress(Exception):
            logger.log(
                notice.level, "{}", notice,
                event=notice.signal, remote=notice.remote, branch=notice.branch,
            )  # fmt: skip
        signal: Signal = getattr(self.signals, notice.signal)
        for receiver in signal.receivers_for(notice):
            try:
                receiver(notice)
            except BaseException as error:  # even SystemExit must not end delivery
                logger.error("A receiver of '{}' raised {!r}", notice.signal, error)
