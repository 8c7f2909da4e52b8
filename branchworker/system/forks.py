"""Makes a fork wait while another thread has descriptors that the child could not find to close."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Reentrant, because a signal handler may fork on a thread that holds one.
_gate = threading.RLock()
_under_way: "set[threading.RLock]" = set()


@contextmanager
def no_fork() -> Iterator[None]:
    """Many such blocks may run at once. None may wait for another thread."""
    block = threading.RLock()
    try:
        with _gate:
            block.acquire()
            _under_way.add(block)
        yield
    finally:
        if block in _under_way:
            _under_way.remove(block)
            block.release()


def _before() -> None:
    _gate.acquire()
    for block in list(_under_way):
        with block:
            pass


os.register_at_fork(before=_before, after_in_parent=_gate.release, after_in_child=_gate.release)
