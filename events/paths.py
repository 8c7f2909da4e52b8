"""The paths and branch names that Git accepts. fast-import checks neither, so intake must."""

import os
import re

from branchworker.events.errors import InvalidInput
from branchworker.events.text import printable, to_bytes

MAX_PATH_BYTES = 4096

# macOS skips these code points when it compares names.
_INVISIBLE = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
# Windows splits at a backslash, drops trailing dots and spaces, and has short names and streams.
_NAME = rb"(?i)(?:^|[/\\])(?:%s)[. ]*(?::[^/]*)?%s"
_MODULES = rb"\.gitmodules|gitmod~[1-4]|gi7eba~[1-9]"
_ATTRIBUTES = rb"\.gitattributes|gitatt~[1-4]|gi7d29~[1-9]"
_GIT_DIRECTORY = re.compile(_NAME % (rb"\.git|git~1", rb"(?:[/\\]|\Z)"))
_MODULES_FILE = re.compile(_NAME % (_MODULES, rb"\Z"))
_FILE_AS_DIRECTORY = re.compile(_NAME % (_MODULES + b"|" + _ATTRIBUTES, rb"/"))
_WORTH_A_LOOK = re.compile(rb"\A\Z|\A[./]|/[./]|/\Z|[\x00~\\\xe2\xef]")

_BAD_BRANCH = re.compile(
    "[\x00-\x20\x7f~^:?*[\\\\\ud800-\udfff]"
    r"|\.\.|@\{|//|\A[-/.]|/\.|[/.]\Z|\.lock(/|\Z)|\A(@|HEAD|)\Z|\Arefs/"
)


def path_problem(path: bytes, *, symlink: bool = False) -> str | None:
    """Why Git would not take this path, or None."""
    if len(path) > MAX_PATH_BYTES:
        return f"is longer than {MAX_PATH_BYTES:,} bytes"
    if not _WORTH_A_LOOK.search(path):
        return None
    if b"\0" in path:
        return "holds a NUL"
    if path.startswith(b"/"):
        return "is absolute; paths are relative to the target"
    if not {b"", b".", b".."}.isdisjoint(path.split(b"/")):
        return "has an empty, '.' or '..' part"
    visible = _INVISIBLE.sub(b"", path)
    if _GIT_DIRECTORY.search(visible):
        return "has a part that names Git's own directory"
    if _FILE_AS_DIRECTORY.search(visible):
        return "uses .gitmodules or .gitattributes as a directory"
    if symlink and _MODULES_FILE.search(visible):
        return "makes .gitmodules a symbolic link"
    return None


def parse_path(path: object, prefix: bytes = b"") -> bytes:
    """The path in the repository. `prefix` is empty or ends with a slash."""
    if isinstance(path, os.PathLike):
        path = os.fspath(path)
    if not isinstance(path, str):
        raise InvalidInput(f"a path must be text, not {type(path).__name__}")
    try:
        raw = to_bytes(path)
    except UnicodeEncodeError:
        raise InvalidInput(f"path '{printable(path[:200])}' is not valid Unicode") from None
    if problem := path_problem(raw) or (prefix and path_problem(prefix + raw)):
        raise InvalidInput(f"path '{printable(path[:200])}' {problem}")
    return prefix + raw


def parse_prefix(path: str) -> bytes:
    """A target's directory as it is joined to paths: `docs/`, or nothing for the root."""
    if not isinstance(path, str):
        raise InvalidInput(f"a target's path must be text, not {type(path).__name__}")
    directory = path.removeprefix("./").strip("/")
    return b"" if directory in ("", ".") else parse_path(directory) + b"/"


def parse_branch(name: object) -> str:
    if not isinstance(name, str) or _BAD_BRANCH.search(name) or len(name.encode()) > 240:
        raise InvalidInput(f"{name!r} is not a valid branch name; use one such as 'main'")
    return name


def parents_of(path: bytes) -> list[bytes]:
    """`a/b/c` gives `a` and `a/b`."""
    parents = []
    end = path.find(b"/")
    while end != -1:
        parents.append(path[:end])
        end = path.find(b"/", end + 1)
    return parents
