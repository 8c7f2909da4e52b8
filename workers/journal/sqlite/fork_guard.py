"""Keeps SQLite's connections out of a forked child.

A child that inherited one would believe that it holds the parent's locks, also on connections of
its own, and could damage the journal. So all are closed for the moment of the fork.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

# Its hook must run after ours, since a user of a connection may have to start Git first.
import branchworker.system.forks  # noqa: F401

_HOLD_BACK = 0.05  # then new users go on for a moment, since an earlier one may be waiting for one
_LET_THROUGH = 0.01

_forking = threading.Lock()
_undo = ExitStack()
closers: set[Callable[[], AbstractContextManager[None]]] = set()
"""Each is entered before a fork, and left after it in the parent."""


class Usage:
    """Enter it for as long as a connection is in use."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._users = 0
        self._barred = False

    def __enter__(self) -> None:
        with self._changed:
            while self._barred:
                self._changed.wait()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._users -= 1
            if self._barred:
                self._changed.notify_all()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        try:
            with self._changed:
                self._barred = True
                while not self._changed.wait_for(lambda: not self._users, _HOLD_BACK):
                    self._let_in()
                    self._changed.wait(_LET_THROUGH)
                    self._barred = True
            yield
        finally:
            with self._changed:
                self._let_in()

    def _let_in(self) -> None:
        self._barred = False
        self._changed.notify_all()


def held_off() -> AbstractContextManager[object]:
    """Around the opening of a journal, until its closer is there."""
    return _forking


def _before() -> None:
    _forking.acquire()
    for closer in list(closers):
        _undo.enter_context(closer())


def _in_parent() -> None:
    try:
        _undo.close()
    finally:
        _forking.release()


_parents_journals: list[ExitStack] = []  # never unwound, not even by the garbage collector


def _in_child() -> None:
    _parents_journals.append(_undo.pop_all())
    closers.clear()
    _forking.release()


os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
