"""Edits as callers write them (`Write`, `Delete`) and as workers carry them (`Edit`)."""

import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from hashlib import sha1
from os import PathLike
from typing import NamedTuple

from branchworker.events.authors import parse_author
from branchworker.events.errors import InvalidInput, TooLarge
from branchworker.events.paths import parse_path
from branchworker.events.text import printable

MAX_FILE_BYTES = 100 * 2**20
MAX_REQUEST_BYTES = 256 * 2**20

EMPTY = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"  # the blob of an empty file
ABSENT = "0" * 40
"""As `base` or `expect`: there is no file."""
UNSEEN = "unseen"
"""As a base: made without a look at the branch. It wins, and what it replaces is reported."""

DELETED = 0
DIRECTORY = 0o040000
FILE = 0o100644
EXECUTABLE = 0o100755
SYMLINK = 0o120000
SUBMODULE = 0o160000
REGULAR = (FILE, EXECUTABLE)

# Bits of Edit.flags; plain integers, because they are tested once per file.
KEEP_MODE = 1  # says nothing about the executable bit, so the branch's stands
FILTERED = 2  # has been through its clean filter
IN_LFS = 4  # is a pointer whose object must be uploaded first; without FILTERED, it is not ours
FROM_FOLDER = 8
PRUNED = 16  # a deletion that a resync chose, which gives way to somebody's edit
AS_SUBMITTED = 31  # the bits above; those below are the journal's
LANDED = 32  # the branch has had it already
OUTDATED = 64  # it may be older than what the branch has, so it replaces nothing
BLIND = 128  # set aside with no base of its own, so it was given the version that it found
UNJUDGED = 256  # a folder's, from a release that did not look for secrets

_OBJECT_ID = re.compile("[0-9a-fA-F]{40}")


class Expectation(str):
    """The blobs that a path may hold (`=` and their ids), or may not (`!` and their ids)."""

    @classmethod
    def one_of(cls, oids: Iterable[str]) -> "Expectation":
        return cls("=" + " ".join(sorted(oids)))

    @classmethod
    def none_of(cls, oids: Iterable[str]) -> "Expectation":
        return cls("!" + " ".join(sorted(oids)))

    def __and__(self, other: "Expectation") -> "Expectation":
        named = {*self[1:].split(), *other[1:].split()}
        if self[0] == other[0] == "!":
            return self.none_of(named)
        return self.one_of(it for it in named if meets(self, it) and meets(other, it))


def meets(expectation: str, found: str) -> bool:
    return (found in expectation) == expectation.startswith("=")


@dataclass(frozen=True, slots=True)
class Write:
    """Put `content` at `path`. Text is stored as UTF-8, bytes as they are.

    `base` is the blob id that the edit was made from, and `expect` the one that the path must
    still hold. Either may be `ABSENT`.
    With `executable=None`, an existing file keeps its mode.
    """

    path: str | PathLike[str]
    content: bytes | str = field(repr=False)
    _: KW_ONLY
    author: str | None = None
    base: str | None = None
    expect: str | None = None
    executable: bool | None = None


@dataclass(frozen=True, slots=True)
class Delete:
    """Remove the file at `path`."""

    path: str | PathLike[str]
    _: KW_ONLY
    author: str | None = None
    base: str | None = None
    expect: str | None = None


class Edit(NamedTuple):
    """A checked edit. The path is relative to the repository; a deletion has mode DELETED."""

    path: bytes
    author: str
    mode: int
    oid: str
    base: str | None
    flags: int
    content: bytes
    expect: str | None = None


def blob_id(content: bytes) -> str:
    """The id that Git gives to this content, for use as `base` or `expect`."""
    digest = sha1(b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest()


def check_edit(edit: Write | Delete, prefix: bytes, default_author: str) -> Edit:
    if not isinstance(edit, Write | Delete):
        raise InvalidInput(f"an edit is a Write or a Delete, not {type(edit).__name__}")
    path = parse_path(edit.path, prefix, writing=isinstance(edit, Write))
    author = parse_author(edit.author) or default_author
    base = None if edit.base is None else _checked_id(edit.base, "base")
    expect = edit.expect
    if expect is not None and not isinstance(expect, Expectation):
        expect = Expectation.one_of([_checked_id(expect, "expect")])
    if isinstance(edit, Delete):
        return Edit(path, author, DELETED, ABSENT, base, 0, b"", expect)
    content = _checked_content(edit)
    mode = EXECUTABLE if edit.executable else FILE
    flags = KEEP_MODE if edit.executable is None else 0
    return Edit(path, author, mode, blob_id(content), base, flags, content, expect)


def _checked_id(oid: object, what: str) -> str:
    if not isinstance(oid, str) or not _OBJECT_ID.fullmatch(oid):
        raise InvalidInput(
            f"{what} must be a blob id of 40 hexadecimal digits, or 40 zeros for no file"
        )
    return oid.lower()


def checked_commit(at: object) -> str | None:
    """Whole, since a mirror holds other branches' commits, which a short id could be tried on."""
    if at is not None and not (isinstance(at, str) and _OBJECT_ID.fullmatch(at)):
        raise InvalidInput("at must be a commit id of 40 hexadecimal digits")
    return at and at.lower()


def _checked_content(write: Write) -> bytes:
    content = write.content
    if isinstance(content, str):
        try:
            content = content.encode()
        except UnicodeEncodeError:
            raise InvalidInput(f"the text for {_named(write)} is not valid Unicode") from None
    elif not isinstance(content, bytes | bytearray | memoryview):
        raise InvalidInput(
            f"the content of {_named(write)} must be bytes or text, not {type(content).__name__}"
        )
    if len(content) > MAX_FILE_BYTES:
        raise TooLarge(f"{_named(write)} is larger than the limit of 100 MiB for a file")
    return bytes(content)


def _named(write: Write) -> str:
    return f"'{printable(str(write.path))}'"
