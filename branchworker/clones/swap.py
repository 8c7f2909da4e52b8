"""Replaces a file that the user may be saving at this very moment, without losing their bytes.

No check before a rename can be enough. So the old file is taken out first, whole, and examined
where no new writer can reach it. If it is not the one expected, it goes back.
"""

import ctypes
import errno
import fcntl
import hashlib
import os
import signal
import stat
from contextlib import suppress
from pathlib import Path

_AT_CWD = -100
_NO_REPLACE, _EXCHANGE = 1, 2
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


def fingerprint(path: Path) -> str | None:
    """None if there is nothing at the path."""
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return f"link {os.readlink(path)}"
        if not stat.S_ISREG(mode):
            return "other"
        with path.open("rb") as file:
            return f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        return "unreadable"


def replace(path: Path, expected: str | None, new: Path | None, aside: Path) -> bool:
    """Put `new`, or nothing, at the path if what is there has the expected fingerprint.

    `aside` is a free name on the same filesystem.
    """
    if expected is None:
        return new is None or _move_unless_taken(new, path)
    ours = None if new is None else fingerprint(new)
    try:
        if new is not None and _rename(new, path, _EXCHANGE):
            new.rename(aside)
        else:
            path.rename(aside)
            if new is not None:
                _move_unless_taken(new, path)
    except FileNotFoundError:
        return False
    if _is_abandoned(aside, expected):
        aside.unlink()
        return True
    if new is not None and _rename(aside, path, _EXCHANGE):
        if _is_abandoned(aside, ours):
            aside.unlink()
            return False
    elif ours is not None and fingerprint(path) == ours:
        path.unlink()
    put_back(aside, path)
    return False


def put_back(taken: Path, path: Path) -> None:
    """If another version has the place by now, this one stays beside it."""
    if not _move_unless_taken(taken, path):
        stem = os.fsdecode(os.fsencode(path.stem)[:160])
        taken.rename(path.with_name(f"{stem}.conflict-{os.urandom(4).hex()}{path.suffix[:16]}"))


def _is_abandoned(path: Path, expected: str | None) -> bool:
    return not is_open_for_writing(path) and fingerprint(path) == expected


def is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on such a file. Elsewhere there is no way to tell."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would kill us
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    finally:
        os.close(descriptor)
    return False


def _move_unless_taken(source: Path, destination: Path) -> bool:
    with suppress(FileExistsError):
        if not _rename(source, destination, _NO_REPLACE):
            os.link(source, destination, follow_symlinks=False)
            source.unlink()
        return True
    return False


def _rename(source: Path, destination: Path, flag: int) -> bool:
    """False where the system or the filesystem has no such rename."""
    if _renameat2 is None:
        return False
    if _renameat2(_AT_CWD, os.fsencode(source), _AT_CWD, os.fsencode(destination), flag) == 0:
        return True
    if (code := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(code, os.strerror(code), str(destination))
