"""Locks between processes. The kernel frees one when its holder dies."""

import fcntl
import os
from pathlib import Path
from typing import Self

_open: set["FileLock"] = set()


class FileLock:
    """Two of these on one file exclude each other, also within a process."""

    def __init__(self, path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> None:
        self.descriptor = os.open(path, flags, 0o600)
        _open.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def take(self, *, shared: bool = False, wait: bool = True) -> bool:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self.descriptor, kind if wait else kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        if self in _open:
            _open.remove(self)
            self.release()  # a child that was forked just now may still have a copy
            os.close(self.descriptor)


def is_held(path: Path) -> bool:
    """Whether somebody has an exclusive lock on a file, which need not exist."""
    try:
        with FileLock(path, os.O_RDONLY) as lock:
            return not lock.take(shared=True, wait=False)
    except FileNotFoundError:
        return False


def _drop_parents_locks() -> None:
    """A forked child that outlived its parent would keep them held."""
    while _open:
        os.close(_open.pop().descriptor)


os.register_at_fork(after_in_child=_drop_parents_locks)
