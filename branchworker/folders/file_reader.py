"""Reads files as `git add` would store them. Git applies line endings and clean filters."""

import errno
import os
import re
import stat
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import pygit2

from branchworker.admission import WorkClass
from branchworker.events.edits import (
    EXECUTABLE,
    FILE,
    FILTERED,
    IN_LFS,
    MAX_FILE_BYTES,
    SYMLINK,
    blob_id,
)
from branchworker.folders.descriptors import excerpt, read_start
from branchworker.system.scratch import ScratchDirectory
from branchworker.workers.commits.attributes import attributes_of, filter_name
from branchworker.workers.commits.fast_import import quote
from branchworker.workers.publishing.lfs import object_named_by
from branchworker.workers.repository import Repository, is_true

_CONCEALED = "branchworker-concealed"
# A file that changed this recently could change again without its timestamps showing it.
FINE_TICK = 0.02
_COARSE_TICK = 2.0
_TRIES = 4
_LARGEST_POINTER = 1024
_ABSENT = re.compile("could not open .* for reading: (No such file|Not a directory)")
_LINE_ENDINGS = (b"text", b"eol", b"crlf")
_REWRITING = (b"filter", b"ident", b"working-tree-encoding")
# Gone, or of another type.
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.EISDIR, errno.ESPIPE)
_STAMP = struct.Struct("<QqqQ")
_TOO_LARGE = "it is larger than the limit of 100 MiB; track it with Git LFS, or exclude it"


class Version(NamedTuple):
    path: bytes
    mode: int
    oid: str
    flags: int
    content: bytes
    stamp: bytes  # empty when the file is too fresh for its stamp to be trusted


class Held(NamedTuple):
    """A file that cannot be published as it is. With no reason, it was just removed or replaced."""

    path: bytes
    reason: str | None
    passing: bool = False
    is_secret: bool = False


def stamp_of(info: os.stat_result) -> bytes:
    return _STAMP.pack(info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino)


class Reader:
    def __init__(
        self,
        repository: Repository,
        settings: Callable[[], Mapping[str, str]],
        work: WorkClass,
        has_crlf: Callable[[bytes], bool] = lambda _: False,
    ) -> None:
        assert repository.work_tree is not None
        self._repository = repository
        self._root = os.fsencode(repository.work_tree).rstrip(b"/") + b"/"
        self._settings = settings
        self._work = work
        self._has_crlf = has_crlf

    def read(self, files: Mapping[bytes, os.stat_result]) -> Iterator[Version | Held]:
        if not files:
            return
        wanted = (*_LINE_ENDINGS, *_REWRITING)
        attributes = {}
        if self._repository.may_have_attributes(files):
            attributes = attributes_of(self._repository, files, wanted, self._work)
        to_convert: dict[bytes, str | None] = {}
        for path, info in files.items():
            found = attributes.get(path)
            if stat.S_ISLNK(info.st_mode):
                yield self._link(path)
            elif not stat.S_ISREG(info.st_mode):
                yield Held(path, "it is a FIFO, a socket or a device, which Git cannot store")
            elif found and any(found.get(name, b"unset") != b"unset" for name in _REWRITING):
                name = filter_name(found)
                if name is None or self._has_filter(name):
                    to_convert[path] = name
                else:
                    yield Held(path, f"its filter '{name}' is not set up in Git's config here")
            else:
                version = self.raw(path, info)
                # Without a carriage return there is no line ending for Git to convert.
                convertible = isinstance(version, Version) and b"\r" in version.content
                if convertible and self._may_convert_line_endings(path, found):
                    to_convert[path] = None
                else:
                    yield version
        yield from self._converted(to_convert)

    def raw(self, path: bytes, info: os.stat_result | None = None) -> Version | Held:
        """A regular file's own bytes, read again unless it stood still since an earlier `info`."""
        file = self._root + path
        try:
            info = info or os.lstat(file)
            for _ in range(_TRIES):
                if not stat.S_ISREG(info.st_mode):
                    return Held(path, None)
                if info.st_size > MAX_FILE_BYTES:
                    return Held(path, _TOO_LARGE)
                began, stamp = time.time_ns(), stamp_of(info)
                content, info = read_start(file, info.st_size + 1)
                if len(content) == info.st_size and stamp_of(info) == stamp:
                    stamp = stamp if _is_settled(info, began) else b""
                    return Version(path, _mode_of(info), blob_id(content), 0, content, stamp)
        except OSError as error:
            return _unreadable(path, error)
        return still_changing(path)

    def note_concealment(self) -> None:
        """The filter may be removed later, and what it published must not then seem readable."""
        (self._repository.git_dir / _CONCEALED).touch()

    def has_filters(self) -> bool:
        """Whether any has concealed a secret here, or is set up that might, as Git LFS does not."""
        if (self._repository.git_dir / _CONCEALED).exists():
            return True
        keys = (it for it in self._settings() if it.startswith("filter."))
        return any(it.endswith((".clean", ".process")) and it.split(".")[1] != "lfs" for it in keys)

    def _may_convert_line_endings(self, path: bytes, found: Mapping[bytes, bytes] | None) -> bool:
        if not found and not is_true(self._settings().get("core.autocrlf", "")):
            return False
        # Where Git only guesses that it is text, `git add` respects the index, unlike hash-object.
        guessed = not found or found.get(b"text") == b"auto"
        return not (guessed and self._has_crlf(path))

    def _has_filter(self, name: str) -> bool:
        return any(self._settings().get(f"filter.{name}.{key}") for key in ("clean", "process"))

    def _link(self, path: bytes) -> Version | Held:
        try:
            began = time.time_ns()
            info = os.lstat(self._root + path)
            target = os.readlink(self._root + path)
        except OSError as error:
            return _unreadable(path, error)
        stamp = stamp_of(info) if _is_settled(info, began) else b""
        return Version(path, SYMLINK, blob_id(target), 0, target, stamp)

    def _converted(self, filters: dict[bytes, str | None]) -> Iterator[Version | Held]:
        # Unless a filter is required, Git stores the raw bytes when it fails.
        config = {f"filter.{name}.required": "true" for name in filters.values() if name}
        config |= {"core.looseCompression": "0", "core.fsync": "none"}
        paths = list(filters)
        while paths:
            began = time.time_ns()
            before = [self._lstat(path) for path in paths]
            with ScratchDirectory(prefix="tmp_", dir=self._repository.git_dir) as objects:
                result = self._repository.git(
                    ["hash-object", "-w", "--stdin-paths"],
                    self._work,
                    stdin=b"".join(quote(path) + b"\n" for path in paths),
                    config=config,
                    env={"GIT_OBJECT_DIRECTORY": objects},
                    check=False,
                )
                oids = result.stdout.decode().split()
                store = pygit2.Odb(objects)
                for path, info, oid in zip(paths, before, oids, strict=False):
                    yield self._stored(path, info, began, store, oid, filters[path])
            if len(oids) < len(paths):  # Git stops at the first file that it cannot convert
                failed = paths[len(oids)]
                reason = f"Git could not convert it: {' '.join(result.error().detail.split())}"
                # It is no fault of a file that was replaced meanwhile, or away for a moment.
                old, new = before[len(oids)], self._lstat(failed)
                steady = old and new and stamp_of(old) == stamp_of(new)
                yield Held(failed, reason if steady and not _ABSENT.search(result.stderr) else None)
            paths = paths[len(oids) + 1 :]

    def _stored(
        self,
        path: bytes,
        info: os.stat_result | None,
        began: int,
        store: pygit2.Odb,
        oid: str,
        filter_used: str | None,
    ) -> Version | Held:
        was_pointer = filter_used == "lfs" and self._is_pointer(path, store.read(oid)[1])
        after = self._lstat(path)
        if info is None or after is None or not stat.S_ISREG(after.st_mode):
            return Held(path, None)
        if stamp_of(after) != stamp_of(info):
            return still_changing(path)
        if store.read_header(oid)[1] > MAX_FILE_BYTES:
            return Held(path, _TOO_LARGE)
        flags = FILTERED if filter_used and not was_pointer else 0
        flags |= IN_LFS if filter_used == "lfs" else 0
        stamp = stamp_of(info) if _is_settled(info, began) else b""
        return Version(path, _mode_of(info), oid, flags, store.read(oid)[1], stamp)

    def _is_pointer(self, path: bytes, cleaned: bytes) -> bool:
        """Git LFS passes one through, so the folder has not shown that it has the content."""
        start = excerpt(self._root + path, _LARGEST_POINTER)
        oid = object_named_by(cleaned.replace(b"\r", b""))
        return oid is not None and oid.encode() in start  # no file holds its own hash

    def _lstat(self, path: bytes) -> os.stat_result | None:
        try:
            return os.lstat(self._root + path)
        except OSError:
            return None


def _mode_of(info: os.stat_result) -> int:
    return EXECUTABLE if info.st_mode & stat.S_IXUSR else FILE


def _is_settled(info: os.stat_result, read_at: int) -> bool:
    tick = FINE_TICK if info.st_ctime_ns % 10**7 else _COARSE_TICK
    return abs(read_at - info.st_ctime_ns) > tick * 1e9


def _unreadable(path: bytes, error: OSError) -> Held:
    if error.errno in _REPLACED:
        return Held(path, None)
    return Held(path, f"it cannot be read: {error.strerror}")


def still_changing(path: bytes) -> Held:
    return Held(path, "it changed every time that it was read", passing=True)
