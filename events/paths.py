"""The paths and branch names that Git accepts. fast-import checks neither, so intake must."""

import os
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from branchworker.events.errors import InvalidInput
from branchworker.events.text import printable, to_bytes, to_text

ATTRIBUTES = b".gitattributes"
LFS_SETTINGS = b".lfsconfig"
MAX_PATH_BYTES = 4096
MAX_DEPTH = 256  # directories
_LONGEST_NAME = 255

# macOS skips some code points when it compares names, and Git ends a name at invalid UTF-8.
_INVISIBLE = re.compile(
    "[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]|[\udc80-\udcff\ufffe\uffff][^/]*"
)
# Windows splits at a backslash, drops trailing dots and spaces, and has short names and streams.
_NAME = rb"(?i)(?:^|[/\\])(?:%s)[. ]*(?::[^/]*)?%s"
_HASHED = rb"(?=[\w~]{8}(?!\d))(?:g(?:i(?:7(?:%c(?:%c%c?)?)?)?)?)?~[1-9]\d*"
_MODULES = rb"\.gitmodules|gitmod~[1-4]|" + _HASHED % tuple(b"eba")
_ATTRIBUTES = rb"\.gitattributes|gitatt~[1-4]|" + _HASHED % tuple(b"d29")
_GIT_DIRECTORY = re.compile(_NAME % (rb"\.git|git~1", rb"(?:[/\\]|\Z)"))
_MODULES_FILE = re.compile(_NAME % (_MODULES, rb"\Z"))
_FILE_AS_DIRECTORY = re.compile(_NAME % (_MODULES + b"|" + _ATTRIBUTES, rb"/"))
_WORTH_A_LOOK = re.compile(rb"/[./]|\x00|~|\\|\xe2|\xef")  # in a path between slashes

_CONFLICT_COPY = re.compile(rb"(?s)(.*[^/])\.conflict-([0-9a-f]{7,40})(\.[^./]*)?(?=/|\Z)")
_BAD_BRANCH = re.compile(
    "[\x00-\x20\x7f~^:?*[\\\\\ud800-\udfff]"
    r"|\.\.|@\{|//|\A[-/.]|/\.|[/.]\Z|\.lock(/|\Z)|\A(@|HEAD|)\Z|\Arefs/"
)


def path_problem(path: bytes, *, symlink: bool = False) -> str | None:
    """Why no file may be published at this path, or None."""
    return size_problem(path) or git_problem(path, symlink=symlink)


def size_problem(path: bytes) -> str | None:
    """Git stores such a path, so a branch may have it, but disks and tools fail on it."""
    if len(path) <= _LONGEST_NAME:
        return None
    if len(path) > MAX_PATH_BYTES:
        return f"is longer than {MAX_PATH_BYTES:,} bytes"
    if path.count(b"/") > MAX_DEPTH:
        return f"is more than {MAX_DEPTH} directories deep"
    if max(map(len, path.split(b"/"))) > _LONGEST_NAME:
        return f"has a name longer than {_LONGEST_NAME} bytes"
    return None


def git_problem(path: bytes, *, symlink: bool = False) -> str | None:
    """Why Git would not take this path, or None."""
    if not _WORTH_A_LOOK.search(b"/%s/" % path):
        return None
    if b"\0" in path:
        return "holds a NUL"
    if path.startswith(b"/"):
        return "is absolute; paths are relative to the target"
    if not {b"", b".", b".."}.isdisjoint(path.split(b"/")):
        return "has an empty, '.' or '..' part"
    for seen in {path, _as_macos_sees_it(path)}:
        if _GIT_DIRECTORY.search(seen):
            return "has a part that names Git's own directory"
        if _FILE_AS_DIRECTORY.search(seen):
            return "uses .gitmodules or .gitattributes as a directory"
        if symlink and _MODULES_FILE.search(seen):
            return "makes .gitmodules a symbolic link"
    return None


def _as_macos_sees_it(path: bytes) -> bytes:
    return path if path.isascii() else to_bytes(_INVISIBLE.sub("", to_text(path)))


def parse_path(path: object, prefix: bytes = b"", *, writing: bool = False) -> bytes:
    """The path in the repository. `prefix` is empty or ends with a slash.

    What is too deep or has too long a name for `writing` can still be read and deleted.
    """
    if isinstance(path, os.PathLike):
        path = os.fspath(path)
    if not isinstance(path, str):
        raise InvalidInput(f"a path must be text, not {type(path).__name__}")
    try:
        raw = to_bytes(path)
    except UnicodeEncodeError:
        raise InvalidInput(f"path '{printable(path[:200])}' is not valid Unicode") from None
    whole = prefix + raw
    oversized = size_problem(whole) if writing or len(whole) > MAX_PATH_BYTES else None
    if problem := oversized or git_problem(raw) or (prefix and git_problem(whole)):
        raise InvalidInput(f"path '{printable(path[:200])}' {problem}")
    return whole


def parse_place(path: object, prefix: bytes) -> bytes:
    """A file or a directory, with no slash at its end. The empty name is the target's own."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if isinstance(name, str) and name in ("", ".", "/"):
        return prefix.removesuffix(b"/")
    return parse_path(name.removesuffix("/") if isinstance(name, str) else name, prefix)


def as_directory(path: bytes) -> bytes:
    return path and path + b"/"


def parse_prefix(path: str) -> bytes:
    """A target's directory as it is joined to paths: `docs/`, or nothing for the root."""
    if not isinstance(path, str):
        raise InvalidInput(f"a target's path must be text, not {type(path).__name__}")
    directory = path.removeprefix("./").strip("/")
    if directory in ("", "."):
        return b""
    prefix = parse_path(directory) + b"/"
    if problem := path_problem(prefix + b"a"):
        raise InvalidInput(f"path '{printable(path[:200])}' {problem}")
    return prefix


def parse_branch(name: object) -> str:
    if not isinstance(name, str) or _BAD_BRANCH.search(name) or len(name.encode()) > 240:
        raise InvalidInput(f"{name!r} is not a valid branch name; use one such as 'main'")
    return name


def conflict_copy(path: bytes, short_id: str) -> bytes:
    """`notes.md` gives `notes.conflict-<id>.md` in the same directory, short enough to exist."""
    directory, name = posixpath.split(path)
    stem, extension = posixpath.splitext(name)
    if len(extension) > _LONGEST_NAME // 2:
        stem, extension = name, b""
    suffix = b".conflict-%s%s" % (short_id.encode(), extension)
    if len(stem + suffix) > _LONGEST_NAME:
        stem = stem[: _LONGEST_NAME - len(suffix)].decode(errors="ignore").encode()
    return posixpath.join(directory, stem + suffix)


class CopyParts(NamedTuple):
    original: bytes
    copy: bytes
    short_id: str


def copy_parts(path: bytes) -> CopyParts | None:
    """If this is a conflict copy, or lies in a directory that is one."""
    if (found := _CONFLICT_COPY.match(path)) is None:
        return None
    return CopyParts(found[1] + (found[3] or b""), found[0], found[2].decode())


def parents_of(path: bytes) -> list[bytes]:
    """`a/b/c` gives `a` and `a/b`."""
    parents = []
    end = path.find(b"/")
    while end != -1:
        parents.append(path[:end])
        end = path.find(b"/", end + 1)
    return parents


def directories_of(paths: Iterable[bytes]) -> set[bytes]:
    """The parents of all of them."""
    nearest = {path.rpartition(b"/")[0] for path in paths} - {b""}
    return nearest.union(*map(parents_of, nearest))
