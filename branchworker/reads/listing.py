"""The entries of a directory: those of a commit, with any accepted edits on top."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from branchworker.events.edits import DELETED, DIRECTORY, SUBMODULE, SYMLINK
from branchworker.events.errors import TooLarge
from branchworker.events.paths import MAX_DEPTH
from branchworker.events.text import to_text
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.journal.pending import StoredEdit

EntryType = Literal["file", "directory", "symlink", "submodule"]
_TYPES: dict[int, EntryType] = {DIRECTORY: "directory", SYMLINK: "symlink", SUBMODULE: "submodule"}


@dataclass(frozen=True, slots=True)
class TreeEntry:
    """`path` is relative to the target. A directory with unpublished edits has no `id` yet."""

    path: str
    id: str | None
    type: EntryType


class Listed(NamedTuple):
    key: bytes  # its path, and a slash after a directory's. Git orders by this
    entry: Entry

    def within(self, prefix: bytes) -> TreeEntry:
        path = to_text(self.key.removeprefix(prefix).removesuffix(b"/"))
        return TreeEntry(path, self.entry.oid or None, _TYPES.get(self.entry.mode, "file"))


def walk(
    tree: Tree,
    edits: Mapping[bytes, StoredEdit],
    directory: bytes,
    *,
    recursive: bool,
    after: bytes = b"",
) -> Iterator[Listed]:
    """In the order of their keys, from `after` on. `directory` is empty or ends with a slash.

    `edits` are the last word on paths below it. Only the directories on the way are read.
    """
    if directory.count(b"/") > MAX_DEPTH:  # only plain Git can have made it
        raise TooLarge(f"a directory is more than {MAX_DEPTH} deep, and cannot be listed")
    found = {directory + name: entry for name, entry in tree.listing(directory[:-1])}
    children = {(path + b"/" if it.mode == DIRECTORY else path): it for path, it in found.items()}
    below: dict[bytes, dict[bytes, StoredEdit]] = {}
    for path, edit in edits.items():
        name, slash, _ = path[len(directory) :].partition(b"/")
        if slash:
            below.setdefault(key := directory + name + slash, {})[path] = edit
            children[key] = Entry(DIRECTORY, "")
        elif edit.mode == DELETED:
            children.pop(path, None)
        else:
            children[path] = Entry(edit.mode, edit.oid)
    for key in sorted(it for it in children if it > after or after.startswith(it)):
        inside = below.get(key, {})
        if inside and _is_emptied(tree, inside, key):
            continue
        if key > after:
            yield Listed(key, children[key])
        if recursive and key.endswith(b"/"):
            yield from walk(tree, inside, key, recursive=True, after=after)


def _is_emptied(tree: Tree, edits: Mapping[bytes, StoredEdit], directory: bytes) -> bool:
    return all(it.mode == DELETED for it in edits.values()) and all(
        path in edits for path, _ in tree.files_below(directory[:-1])
    )
