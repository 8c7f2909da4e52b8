"""Directories in which one commit changes thousands of files.

fast-import searches a directory from its start for each change, which is quadratic. Such a
directory's tree is written beforehand with `git mktree`, and takes the place of those changes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from branchworker.admission import WorkClass
from branchworker.events.edits import DIRECTORY, SUBMODULE
from branchworker.events.paths import parents_of
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.repository import Repository

CROWD = 3000  # about where the extra process starts to pay

Change = tuple[bytes, Entry | None]
_KINDS = {DIRECTORY: b"tree", SUBMODULE: b"commit"}


class Crowd(NamedTuple):
    directory: bytes
    listing: list[tuple[bytes, Entry]]  # its files after the commit, its subdirectories before


def find_crowds(tree: Tree, changes: Sequence[Change], earlier: Iterable[Change]) -> list[Crowd]:
    """`tree` has the changes applied. `earlier` are those of the plan's commits before."""
    if len(changes) < CROWD:
        return []
    counts = Counter(_directory_of(path) for path, _ in changes)
    crowded = {directory for directory, count in counts.items() if count >= CROWD}
    # The id of a subdirectory that an earlier commit changes is not known until the import.
    for directory in {_directory_of(path) for path, _ in earlier} if crowded else ():
        crowded -= _above(directory)
    return [
        Crowd(directory, [(name, entry) for name, entry in tree.listing(directory) if entry.oid])
        for directory in crowded
        if crowded.isdisjoint(_above(directory))
    ]


def with_trees(
    repository: Repository, changes: list[Change], crowds: Sequence[Crowd], work: WorkClass
) -> tuple[list[Change], list[Change]]:
    """The changes with a tree in place of each crowd, and the changes that those stand for."""
    directories = {crowd.directory for crowd in crowds}
    first: list[Change] = []  # deletions that may make room for a crowd
    later: list[Change] = []
    replaced: list[Change] = []
    for change in changes:
        path, entry = change
        if _directory_of(path) in directories:
            replaced.append(change)
        else:
            (first if entry is None and directories.isdisjoint(_above(path)) else later).append(
                change
            )
    trees = [(it.directory, _write_tree(repository, it.listing, work)) for it in crowds]
    return [*first, *trees, *later], replaced


def _write_tree(
    repository: Repository, listing: list[tuple[bytes, Entry]], work: WorkClass
) -> Entry | None:
    if not listing:
        return None
    lines = b"".join(
        b"%o %s %s\t%s\0" % (mode, _KINDS.get(mode, b"blob"), oid.encode(), name)
        for name, (mode, oid) in listing
    )
    written = repository.git(["mktree", "-z", "--missing"], work, stdin=lines)
    return Entry(DIRECTORY, written.stdout.decode().strip())


def _directory_of(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def _above(path: bytes) -> set[bytes]:
    return {b"", *parents_of(path)} if path else set()
