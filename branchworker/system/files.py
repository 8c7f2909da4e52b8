"""Who is using a file, when it was made, and syncs and renames that lose nothing."""

import ctypes
import errno
import fcntl
import os
import signal
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from branchworker import system

OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a FIFO put in its place must not block
"""For a user's file. Descriptors with O_NONBLOCK are taken for ours, which hold no lock."""

_libc = ctypes.CDLL(None, use_errno=True)
_AT_CWD = -100
_NO_REPLACE, _EXCHANGE = 1, 2
_STATX_BTIME, _BTIME_FIELD = 0x800, slice(80, 92)
_CENSUS_REST = 4  # times its own cost, for which a list of all open files is used again

Identity = tuple[int, int]

_census: tuple[float, dict[Identity, set[int]]] = (0.0, {})  # its expiry, and each file's writers


def is_locked(descriptor: int, *, for_writing: bool = False, start: int = 0, size: int = 0) -> bool:
    """By any process. For this one, see `may_hide_own_lock`."""
    command = fcntl.F_OFD_GETLK if system.LINUX else fcntl.F_GETLK
    rival = fcntl.F_RDLCK if for_writing else fcntl.F_WRLCK
    if sys.platform == "linux":  # the layout of `struct flock`, whichever command is used
        layout, fields, position = "hhqqi4x", (rival, 0, start, size, 0), 0
    else:
        layout, fields, position = "qqihh8x", (start, size, 0, rival, 0), 3
    try:
        answer = fcntl.fcntl(descriptor, command, struct.pack(layout, *fields))
    except OSError:
        return False
    return bool(struct.unpack(layout, answer)[position] != fcntl.F_UNLCK)


def may_hide_own_lock(descriptor: int) -> bool:
    """Only Linux shows a process its own locks. Elsewhere, whatever could hold one counts."""
    return not system.LINUX and bool([*_modes_in_host_program(descriptor)])


def has_writer(descriptor: int) -> bool | None:
    """Linux refuses a read lease on such a file. None where it does not say, as for another's."""
    if not system.LINUX:
        is_ours = any(mode != os.O_RDONLY for mode in _modes_in_host_program(descriptor))
        return is_ours or _has_other_writer(_identity(descriptor)) or None
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would kill us
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return False


def time_of_birth(path: Path) -> str:
    """Only for comparing. Empty or zeros where the filesystem does not know."""
    if system.LINUX and hasattr(_libc, "statx"):
        facts = ctypes.create_string_buffer(256)
        if _libc.statx(_AT_CWD, os.fsencode(path), 0, _STATX_BTIME, facts) == 0:
            return facts.raw[_BTIME_FIELD].hex()
    return str(getattr(path.stat(), "st_birthtime", ""))


def exchange(first: bytes, second: bytes) -> bool:
    """In one step. False, with nothing done, where the system or the filesystem cannot."""
    return _rename(first, second, _EXCHANGE)


def move_unless_taken(source: bytes, destination: bytes) -> bool:
    with suppress(FileExistsError):
        if not _rename(source, destination, _NO_REPLACE):
            os.link(source, destination, follow_symlinks=False)
            os.unlink(source)
        return True
    return False


def _rename(source: bytes, destination: bytes, flag: int) -> bool:
    if not system.LINUX or not hasattr(_libc, "renameat2"):
        return False
    if _libc.renameat2(_AT_CWD, source, _AT_CWD, destination, flag) == 0:
        return True
    if (code := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(code, os.strerror(code), os.fsdecode(destination))


def _identity(file: int | str) -> Identity:
    info = os.stat(file)
    return info.st_dev, info.st_ino


def _modes_in_host_program(descriptor: int) -> Iterator[int]:
    """How the program that we run in has the same file open."""
    identity = _identity(descriptor)
    for other in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if other != descriptor and _identity(other) == identity:
                flags = fcntl.fcntl(other, fcntl.F_GETFL)
                if not flags & os.O_NONBLOCK:
                    yield flags & os.O_ACCMODE


def _has_other_writer(file: Identity) -> bool:
    """A pull asks about thousands of files, so one that was opened a moment ago may be missed."""
    import psutil

    global _census
    if time.monotonic() >= _census[0]:
        began = time.thread_time()
        writers: dict[Identity, set[int]] = {}
        for process in set(psutil.pids()) - {os.getpid()}:
            for each in _written_by(process):
                writers.setdefault(each, set()).add(process)
        _census = time.monotonic() + _CENSUS_REST * (time.thread_time() - began), writers
    return any(file in _written_by(process) for process in _census[1].get(file, ()))


def _written_by(process: int) -> Iterator[Identity]:
    """Where the system does not say how a file is open, a reader counts too."""
    import psutil

    with suppress(psutil.Error, OSError):
        for file in psutil.Process(process).open_files():
            with suppress(OSError):
                if getattr(file, "mode", None) != "r":
                    yield _identity(file.path)


def sync_data(descriptor: int) -> None:
    if system.LINUX:
        os.fdatasync(descriptor)
    elif (full := getattr(fcntl, "F_FULLFSYNC", None)) is not None:  # on macOS, fsync is less
        fcntl.fcntl(descriptor, full)
    else:
        os.fsync(descriptor)
