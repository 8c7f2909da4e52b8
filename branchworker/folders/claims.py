"""Keeps a folder to one watcher. Two would each send every change, and replay the other's."""

import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from branchworker.events.errors import FolderInUse
from branchworker.locations import state_home
from branchworker.workers.locks import FileLock

_TEMPORARY = Path("/tmp")  # not $TMPDIR, which differs from one process to the next


class Claim(ExitStack):
    """Lock files, each of which goes with its last holder."""

    def __init__(self, watched: Path) -> None:
        super().__init__()
        self._watched = watched

    def take(self, directory: Path, key: Iterable[object], *, shared: bool = False) -> None:
        digest = hashlib.sha256(os.fsencode("\0".join(map(str, key)))).hexdigest()[:16]
        file = directory / f"branchworker-{digest}.claim"
        while True:
            with ExitStack() as undo:
                lock = undo.enter_context(FileLock(file))
                if not lock.take(shared=shared, wait=False):
                    raise already_watched(self._watched)
                if _is_at(lock, file):  # unless its last holder has just removed it
                    self.push(undo.pop_all())
                    self.callback(_remove, lock, file, os.getpid())
                    return

    def take_for_user(self, key: Iterable[object]) -> None:
        """In two places: a home may be read-only or set otherwise, and a /tmp may be private."""
        for directory in (_TEMPORARY / f"branchworker-{os.getuid()}", state_home() / "claims"):
            with suppress(OSError):
                if directory.is_absolute() and not directory.resolve().is_relative_to(
                    self._watched
                ):
                    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    directory.mkdir(mode=0o700, exist_ok=True)
                    info = directory.lstat()
                    if stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid():
                        self.take(directory, key)


def already_watched(folder: Path) -> FolderInUse:
    return FolderInUse(
        f"{folder} is already watched by another branchworker, and only one process may watch a"
        " folder. Stop that one, or have it publish now with `branchworker flush`"
    )


def _is_at(lock: FileLock, file: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(lock.descriptor), file.stat())
    return False


def _remove(lock: FileLock, file: Path, owner: int) -> None:
    with suppress(OSError):
        if os.getpid() == owner and lock.take(wait=False) and _is_at(lock, file):
            file.unlink()
