"""One process owns a state directory, and only its user may look inside."""

import fcntl
import os
import stat
import threading
from pathlib import Path

from branchworker.events.errors import StateError

_LOCK_NAME = "lock"
_PATIENCE = 0.2  # `is_owned` holds the lock for a moment, which is no reason to give up
_TRIES = 10

_held: set[int] = set()


def take(state_dir: Path) -> int:
    """Return a descriptor. The directory is ours until that is released, or the process ends."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        info = state_dir.stat()
        # A directory such as /tmp is everybody's, even when root asks.
        if info.st_uid == os.getuid() and not info.st_mode & stat.S_ISVTX:
            state_dir.chmod(0o700)
        lock = os.open(state_dir / _LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise StateError(
            f"cannot use {state_dir} as the state directory: {error.strerror}"
        ) from None
    for _ in range(_TRIES):
        if _locked(lock, fcntl.LOCK_EX):
            _held.add(lock)
            return lock
        threading.Event().wait(_PATIENCE / _TRIES)
    os.close(lock)
    raise StateError(
        f"the state directory {state_dir} is in use by another branchworker;"
        " stop that one, or choose another directory"
    )


def release(lock: int) -> None:
    _held.discard(lock)
    fcntl.flock(lock, fcntl.LOCK_UN)  # a child that was forked just now still has a copy
    os.close(lock)


def is_owned(state_dir: Path) -> bool:
    try:
        with open(state_dir / _LOCK_NAME, "rb") as lock:
            return not _locked(lock.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _locked(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _close_parents_locks() -> None:
    """A forked child that outlived its parent would keep the directory from the next start."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_close_parents_locks)
