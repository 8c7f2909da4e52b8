"""Which part of the disk is watched, and what in it is never published."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from branchworker.events.errors import InvalidInput

_TEMPORARY = re.compile(
    rb"(?s)\..*\.sw[a-px]|.*~|~\$.*|\.#.*|#.*#|\.~lock\..*#|\.goutputstream-.*|\.branchworker-.*"
    rb"|.*\.(tmp|crswap|kate-swp)|.*___jb_(tmp|old)___"
)


@dataclass(frozen=True, slots=True)
class Layout:
    """Paths are bytes relative to `root`. The empty path is the root itself."""

    root: Path
    scope: bytes  # a single file, a subfolder of a clone, or everything
    private: frozenset[bytes]  # state, remotes and secrets that lie inside

    @property
    def watched(self) -> Path:
        return self.root / os.fsdecode(self.scope)

    @property
    def patterns_base(self) -> bytes:
        """The directory that `exclude` and `allow` are relative to."""
        return self.scope if self.watched.is_dir() else self.scope.rpartition(b"/")[0]

    def has_directory(self, path: bytes) -> bool:
        return os.path.isdir(self.root / os.fsdecode(path))

    def covers(self, path: bytes) -> bool:
        return within(path, self.scope) and not any(within(path, it) for it in self.private)


def within(path: bytes, directory: bytes) -> bool:
    return not directory or path == directory or path.startswith(directory + b"/")


def is_temporary(path: bytes) -> bool:
    """An editor's swap, lock or backup file."""
    return _TEMPORARY.fullmatch(path, path.rfind(b"/") + 1) is not None


def existing(folder: str | os.PathLike[str]) -> Path:
    """Resolved, because a root that is a symbolic link gives no events."""
    if not os.fspath(folder):  # an unset shell variable must not mean the current directory
        raise InvalidInput("the folder's name is empty")
    try:
        path = Path(os.path.realpath(os.path.expanduser(folder), strict=True))
    except OSError as error:
        raise InvalidInput(f"cannot watch {os.fspath(folder)}: {error.strerror}") from None
    if path.is_dir() and not os.access(path, os.R_OK | os.X_OK, effective_ids=True):
        raise InvalidInput(f"cannot watch {path}: Permission denied")
    if not path.is_dir() and not path.is_file():
        raise InvalidInput(f"cannot watch {path}: it is neither a folder nor a file")
    return path


def layout_of(watched: Path, private: Iterable[Path], *, root: Path | None = None) -> Layout:
    root = root or (watched if watched.is_dir() else watched.parent)
    inside = set()
    for path in map(Path.resolve, private):
        if watched.is_relative_to(path):
            raise InvalidInput(f"cannot watch {watched}: {path} is branchworker's own, or a secret")
        if path.is_relative_to(root):
            inside.add(os.fsencode(path.relative_to(root)))
    scope = b"" if watched == root else os.fsencode(watched.relative_to(root))
    return Layout(root, scope, frozenset(inside))
