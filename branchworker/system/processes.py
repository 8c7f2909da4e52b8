"""Looking at other processes, any of which may end meanwhile. Linux's /proc is the quick way."""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from branchworker import system

_PIDFD_GET_INFO, _INFO_EXIT = 0xC040FF0B, 8
_PIDFD_INFO = struct.Struct("Q52xi")  # which fields are wanted or given, and the wait status


def exit_descriptor(child: int) -> int | None:
    """Readable once the child has ended. Without one, the caller must poll."""
    with suppress(AttributeError, OSError):
        return os.pidfd_open(child) if system.LINUX else None
    return None


def status_after_reaping(descriptor: int) -> int | None:
    """The wait status of a child that somebody else has reaped. Linux keeps it from 6.15 on."""
    with suppress(OSError):
        answer = fcntl.ioctl(descriptor, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_INFO_EXIT, 0))
        given, status = _PIDFD_INFO.unpack(answer)
        return status if given & _INFO_EXIT else None
    return None


def working_in(directory: str) -> Iterator[tuple[int, list[bytes]]]:
    """Each process that has this working directory, with its command line."""
    if not system.LINUX:
        import psutil

        for each in psutil.pids():
            with suppress(psutil.Error):
                if (it := psutil.Process(each)).cwd() == directory:
                    yield each, [*map(os.fsencode, it.cmdline())]
        return
    for name in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else []):
        try:
            if os.readlink(f"/proc/{name}/cwd") == directory:
                yield int(name), Path("/proc", name, "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue


def ancestors() -> Iterator[int]:
    if not system.LINUX:
        import psutil

        with suppress(psutil.Error):
            yield from (it.pid for it in psutil.Process().parents())
        return
    parent = os.getppid()
    with suppress(OSError):
        while parent:
            yield parent
            parent = int(_status(parent).rpartition(b")")[2].split()[1])


def is_dead_orphan(process: int, name: str) -> bool:
    """Whether it led a group and waits for us to reap it. Elsewhere, init takes the orphans."""
    with suppress(OSError):
        dead = f"{process} ({name}) Z {os.getpid()} {process} ".encode()
        return system.LINUX and _status(process).startswith(dead)
    return False


def _status(process: int) -> bytes:
    return Path(f"/proc/{process}/stat").read_bytes()
