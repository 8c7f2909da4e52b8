"""A branch's tree with planned changes laid over it. Only directories in use are ever read."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import pygit2

from branchworker.events.edits import DIRECTORY
from branchworker.events.paths import parents_of
from branchworker.workers.repository import commit_at


class Entry(NamedTuple):
    mode: int
    oid: str


_SUBDIRECTORY = Entry(DIRECTORY, "")


class Stored:
    """A directory in the repository, with the answers that it has given."""

    __slots__ = ("found", "tree")

    def __init__(self, objects: pygit2.Repository, oid: str) -> None:
        self.tree = objects[oid].peel(pygit2.Tree)
        self.found: dict[bytes, Entry | None] = {}

    def get(self, name: bytes) -> Entry | None:
        if name not in self.found:
            text = os.fsdecode(name)
            # Asking first is cheaper than a KeyError.
            self.found[name] = _entry_of(self.tree[text]) if text in self.tree else None
        return self.found[name]

    def entries(self) -> dict[bytes, Entry]:
        return {item.raw_name or b"": _entry_of(item) for item in self.tree}


class _Directory:
    __slots__ = ("known", "size", "stored")

    def __init__(self, stored: Stored | None) -> None:
        self.stored = stored
        self.size = 0 if stored is None else len(stored.tree)
        self.known: dict[bytes, Entry | None] = {}  # the planned changes

    def get(self, name: bytes) -> Entry | None:
        if self.stored is None or name in self.known:
            return self.known.get(name)
        return self.stored.get(name)

    def entries(self) -> list[tuple[bytes, Entry]]:
        stored = {} if self.stored is None else self.stored.entries()
        return [(name, entry) for name, entry in (stored | self.known).items() if name and entry]


class Tree:
    def __init__(
        self,
        objects: pygit2.Repository,
        commit_id: str | None,
        stored: dict[str, Stored] | None = None,
    ) -> None:
        """Trees that share `stored` read each directory once."""
        self._objects = objects
        self._stored = {} if stored is None else stored
        self._directories = {b"": _Directory(None) if commit_id is None else self._read(commit_id)}

    def entry(self, path: bytes) -> Entry | None:
        """A file, link, submodule or directory."""
        parent, _, name = path.rpartition(b"/")
        directory = self._directories.get(parent) or self._directory(parent)
        return None if directory is None else directory.get(name)

    def file(self, path: bytes) -> Entry | None:
        entry = self.entry(path)
        return None if entry is None or entry.mode == DIRECTORY else entry

    def file_above(self, path: bytes) -> bytes | None:
        """The file, if any, that stands where this path needs a directory."""
        if path.rpartition(b"/")[0] in self._directories:
            return None
        return next((parent for parent in parents_of(path) if self.file(parent)), None)

    def listing(self, path: bytes) -> list[tuple[bytes, Entry]]:
        """A subdirectory has the id that it was read with, or none if it is new."""
        directory = self._directory(path)
        return [] if directory is None else directory.entries()

    def files_below(self, path: bytes) -> Iterator[tuple[bytes, Entry]]:
        unvisited = [path]
        while unvisited:
            parent = unvisited.pop()
            for name, entry in self.listing(parent):
                child = parent + b"/" + name if parent else name
                if entry.mode == DIRECTORY:
                    unvisited.append(child)
                else:
                    yield child, entry

    def put(self, path: bytes, entry: Entry) -> None:
        """The way must be clear: no file above the path, and no directory at it."""
        parent, _, name = path.rpartition(b"/")
        directory = self._directories.get(parent) or self._directory(parent)
        if directory is None:
            for missing in parents_of(path):
                if missing not in self._directories:
                    self.put(missing, _SUBDIRECTORY)
                    self._directories[missing] = _Directory(None)
            directory = self._directories[parent]
        directory.size += directory.get(name) is None
        directory.known[name] = entry

    def remove(self, path: bytes) -> None:
        """Remove a file that exists, and the directories that this leaves empty."""
        while True:
            path, _, name = path.rpartition(b"/")
            directory = self._directory(path)
            assert directory is not None
            directory.known[name] = None
            directory.size -= 1
            if directory.size or not path:
                return
            del self._directories[path]

    def _directory(self, path: bytes) -> _Directory | None:
        if (directory := self._directories.get(path)) is not None:
            return directory
        unread = []
        while directory is None:
            unread.append(path)
            path = path.rpartition(b"/")[0]
            directory = self._directories.get(path)
        for step in reversed(unread):
            entry = directory.get(step.rpartition(b"/")[2])
            if entry is None or entry.mode != DIRECTORY:
                return None
            directory = self._directories[step] = self._read(entry.oid)
        return directory

    def _read(self, oid: str) -> _Directory:
        if oid not in self._stored:
            self._stored[oid] = Stored(self._objects, oid)
        return _Directory(self._stored[oid])


def differences(
    objects: pygit2.Repository, old: str | None, new: str | None
) -> list[tuple[bytes, Entry | None, Entry | None]]:
    """The files that differ between two commits, as (path, before, after). Reads no blob."""
    if old is None or new is None:
        files = Tree(objects, old or new).files_below(b"")
        return [(path, None, e) if old is None else (path, e, None) for path, e in files]
    found: list[tuple[bytes, Entry | None, Entry | None]] = []
    roots = [Entry(DIRECTORY, str(commit_at(objects, it).tree_id)) for it in (old, new)]
    # A stack, because a branch may be deeper than Python can recurse.
    unvisited: list[tuple[bytes, Entry | None, Entry | None]] = [(b"", roots[0], roots[1])]
    while unvisited:
        path, before, after = unvisited.pop()
        was_tree = before is not None and before.mode == DIRECTORY
        is_tree = after is not None and after.mode == DIRECTORY
        sides = (None if was_tree else before, None if is_tree else after)
        if sides != (None, None):
            found.append((path, *sides))
        if was_tree or is_tree:
            prefix = path + b"/" if path else b""
            olds, news = _children(objects, before), _children(objects, after)
            names = sorted({name for name, _ in olds.items() ^ news.items()}, reverse=True)
            unvisited += [(prefix + name, olds.get(name), news.get(name)) for name in names]
    return found


def _children(objects: pygit2.Repository, entry: Entry | None) -> dict[bytes, Entry]:
    if entry is None or entry.mode != DIRECTORY:
        return {}
    return dict(_Directory(Stored(objects, entry.oid)).entries())


def _entry_of(item: pygit2.Object) -> Entry:
    return Entry(int(item.filemode), str(item.id))
