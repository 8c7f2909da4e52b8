"""Opens a user's files without harming the program that we run in.

Closing any descriptor of a file drops every POSIX lock that this process has on it, and SQLite
relies on those. So the descriptor of a file that is locked, or of a database that may be at any
moment, is kept for the next reader and closed later.
"""

import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from branchworker.system.files import OPEN_FLAGS, has_writer, is_locked, may_hide_own_lock

DATABASE_MAGIC = b"SQLite format 3\0"
SMALLEST_PAGE = 512  # a database's size is a multiple of it

_IDLE = 60.0  # a database that has not changed for this long is not about to be locked
_MOST_KEPT = 64  # that are not locked

File = bytes | os.PathLike[str]

_lock = threading.Lock()
_kept: dict[int, tuple[int, int]] = {}  # the device and inode of each, oldest first


@contextmanager
def opened(file: File) -> Iterator[int]:
    """For `pread`. A symbolic link is not followed."""
    descriptor = _open(file)
    try:
        yield descriptor
    finally:
        _release(descriptor)


def read_start(file: File, size: int) -> tuple[bytes, os.stat_result]:
    """Up to `size` bytes, and the file's state once they were read."""
    descriptor = _open(file)
    try:
        content = os.pread(descriptor, size, 0)
    finally:
        info = _release(descriptor)
    return content, info


def close_kept(idle: float = _IDLE) -> None:
    """Those that are not locked, and have not changed for `idle` seconds."""
    with _lock:
        for descriptor in list(_kept):
            if not _must_stay_open(descriptor, os.fstat(descriptor), idle):
                del _kept[descriptor]
                os.close(descriptor)


def is_open_for_writing(file: File) -> bool | None:
    with suppress(OSError), opened(file) as descriptor:
        return has_writer(descriptor)
    return None


def excerpt(file: File, size: int, start: int = 0) -> bytes:
    """Empty if it cannot be read."""
    with suppress(OSError), opened(file) as descriptor:
        return os.pread(descriptor, size, start)
    return b""


def _open(file: File) -> int:
    kept = _take(file) if _kept else None
    return os.open(file, OPEN_FLAGS) if kept is None else kept


def _release(descriptor: int) -> os.stat_result:
    info = os.fstat(descriptor)
    if _must_stay_open(descriptor, info, _IDLE):
        with _lock:
            _kept[descriptor] = info.st_dev, info.st_ino
        if len(_kept) > _MOST_KEPT:
            close_kept(idle=0)
    else:
        os.close(descriptor)
    return info


def _take(file: File) -> int | None:
    info = os.lstat(file)
    with _lock:
        for descriptor, identity in _kept.items():
            if identity == (info.st_dev, info.st_ino):
                del _kept[descriptor]
                return descriptor
    return None


def _must_stay_open(descriptor: int, info: os.stat_result, idle: float) -> bool:
    if info.st_size % SMALLEST_PAGE or not info.st_nlink or not stat.S_ISREG(info.st_mode):
        return False
    if is_locked(descriptor) or may_hide_own_lock(descriptor):
        return True
    with suppress(OSError):
        is_active = abs(time.time() - info.st_ctime) < idle
        return is_active and os.pread(descriptor, len(DATABASE_MAGIC), 0) == DATABASE_MAGIC
    return False


def _forget_parents_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_forget_parents_lock)
