"""Calling off Git commands from another thread."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

from branchworker.events.errors import BranchworkerError


class AdmissionCancelled(BranchworkerError):
    """The caller called the command off. Not a `GitError`: it says nothing about the remote."""

    def __init__(self, message: str = "the Git command was cancelled") -> None:
        super().__init__(message)


class Cancellation:
    """Ends every call that it was passed to, waiting or running, and every later one."""

    def __init__(self) -> None:
        self._cancelled = False
        self._start_anew()
        _all.add(self)

    def _start_anew(self) -> None:
        self._listeners: set[Callable[[], object]] = set()
        # Reentrant, because a signal handler may cancel on the thread that holds it.
        self._lock = threading.RLock()

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> None:
        """Return at once; the calls raise `AdmissionCancelled` on their own threads."""
        with self._lock:
            if self._cancelled:
                return
            self._cancelled = True
            for wake in list(self._listeners):
                wake()

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """Call `wake`, which must not block, on cancellation, but never after the block ends."""
        with self._lock:
            self._listeners.add(wake)
            if self._cancelled:
                wake()
        try:
            yield
        finally:
            with self._lock:
                self._listeners.discard(wake)


def _forget_parents_calls() -> None:
    for cancellation in _all:
        cancellation._start_anew()


_all: WeakSet[Cancellation] = WeakSet()
os.register_at_fork(after_in_child=_forget_parents_calls)
