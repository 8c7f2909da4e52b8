"""SIGINT, SIGTERM and SIGHUP as an orderly stop."""

import os
import selectors
import signal
import socket
from collections.abc import Callable
from typing import Any, Self


class StopSignals:
    """The first signal ends `wait`, or raises KeyboardInterrupt if `interrupts`.

    A second one always interrupts, which cuts the final flush short. With `reloads`, SIGHUP is
    not one of them.
    """

    def __init__(self, *, interrupts: bool = False, reloads: bool = False) -> None:
        self._reloads = reloads
        self._interrupts = interrupts
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        self._reader, self._writer = os.pipe()
        # Python runs a handler only once the main thread wakes, and any thread may get the signal.
        os.set_blocking(self._writer, False)
        self._previous_wakeup = signal.set_wakeup_fd(self._writer)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGHUP and self._reloads:
                self._previous[number] = signal.signal(number, lambda *_: None)
            elif number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._previous_wakeup)
        os.close(self._reader)
        os.close(self._writer)

    def wait(self, reload: Callable[[], None] = lambda: None) -> None:
        while os.read(self._reader, 1)[0] == signal.SIGHUP and self._reloads:
            reload()

    def wait_for_caller(self, listener: socket.socket) -> bool:
        """False if a signal comes first."""
        with selectors.DefaultSelector() as selector:
            for source in (self._reader, listener):
                selector.register(source, selectors.EVENT_READ)
            return all(key.fileobj is listener for key, _ in selector.select())

    def _handle(self, *_: object) -> None:
        if self._interrupts:
            raise KeyboardInterrupt
        self._interrupts = True
