"""Delivers notices to the log and to every member's signals, on a thread that nobody waits for."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import cache
from queue import SimpleQueue
from typing import Any

from blinker import Signal
from loguru import logger

from branchworker.events import notices
from branchworker.events.notices import Notice
from branchworker.events.signals import Signals
from branchworker.workers.journal.interface import Journal

logger.disable("branchworker")  # a library is silent until its host enables it

MAX_UNDELIVERED = 100_000
"""A receiver that blocks for ever must not fill the memory; later notices are dropped."""


class Notifier:
    def __init__(self, signals: Signals, journal: Journal) -> None:
        self.signals = signals
        self.origins: Counter[tuple[str, str]] = Counter()  # the remotes and branches in use here
        self.is_from_peer = False  # for receivers: the notice that is being delivered
        self._journal = journal
        self._queue: SimpleQueue[Notice | str | threading.Event | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="branchworker-signals", daemon=True)
        self._thread.start()

    def send(self, notice: Notice) -> None:
        if self._queue.qsize() < MAX_UNDELIVERED:
            self._queue.put(notice)
        if self._journal.members.peers:
            self._journal.post_notice(_encoded(notice))

    def hear(self, encoded: str) -> None:
        """Another member's notice, which that one has logged."""
        if self._queue.qsize() < MAX_UNDELIVERED:
            self._queue.put(encoded)

    def may_be_heard(self, kind: type[Notice]) -> bool:
        return bool(getattr(self.signals, kind.signal).receivers or self._journal.members.peers)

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
            elif isinstance(item, str):
                with logger.catch(message="Another process's notice could not be read"):
                    self._pass_on(item)
            else:
                self._log(item)
                self._deliver(item, is_from_peer=False)

    def _pass_on(self, encoded: str) -> None:
        name, values = json.loads(encoded)
        kind = getattr(notices, name, None)  # a later release may have more
        is_ours = self.origins[values["remote"], values["branch"]]
        if kind is not None and is_ours and getattr(self.signals, kind.signal).receivers:
            self._deliver(_decoder(kind)(values), is_from_peer=True)

    def _log(self, notice: Notice) -> None:
        with suppress(Exception):
            logger.log(
                notice.level, "{}", notice,
                event=notice.signal, remote=notice.remote, branch=notice.branch,
            )  # fmt: skip

    def _deliver(self, notice: Notice, *, is_from_peer: bool) -> None:
        self.is_from_peer = is_from_peer
        signal: Signal = getattr(self.signals, notice.signal)
        for receiver in signal.receivers_for(notice):
            try:
                receiver(notice)
            except BaseException as error:  # even SystemExit must not end delivery
                logger.error("A receiver of '{}' raised {!r}", notice.signal, error)


def _encoded(notice: Notice) -> str:
    def values(item: Any) -> dict[str, Any]:
        return {it.name: getattr(item, it.name) for it in fields(item)}

    return json.dumps([type(notice).__name__, notice], default=values)


@cache
def _decoder(kind: type[Notice]) -> Callable[[Any], Notice]:
    from pydantic import TypeAdapter  # slow to load, and a member that is alone needs none

    return TypeAdapter(kind).validate_python
