"""SIGINT, SIGTERM and SIGHUP as an orderly stop."""

import os
import signal
from typing import Any, Self


class StopSignals:
    """The first signal ends `wait`, or raises KeyboardInterrupt if `interrupts`.

    A second one always interrupts, which cuts the final flush short.
    """

    def __init__(self, *, interrupts: bool = False) -> None:
        self._interrupts = interrupts
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        self._reader, self._writer = os.pipe()  # a handler must not take a lock
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        os.close(self._reader)
        os.close(self._writer)

    def wait(self) -> None:
        os.read(self._reader, 1)

    def _handle(self, *_: object) -> None:
        if self._interrupts:
            raise KeyboardInterrupt
        self._interrupts = True
        os.write(self._writer, b".")
