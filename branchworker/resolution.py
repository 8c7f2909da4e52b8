"""Ends a conflict: one version stays under the file's name, and the copies go."""

import os
import posixpath
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from branchworker.clones.clone import Clone
from branchworker.clones.disk import Disk
from branchworker.clones.swap import NOTHING, UNKNOWN
from branchworker.events.edits import ABSENT, DELETED, FILTERED, Edit, Expectation
from branchworker.events.errors import InvalidInput, NotFound
from branchworker.events.text import listed, printable, to_bytes, to_text
from branchworker.reads.sources import WORK
from branchworker.reads.view import View
from branchworker.reports.shapes import ConflictCopy
from branchworker.workers.commits.attributes import (
    attributes_in,
    attributes_of,
    files_for,
    filter_name,
)
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.journal.queries import Queries


class Choice(NamedTuple):
    path: str
    kept: str  # the path itself, or one of its copies
    copies: list[str]

    @property
    def dropped(self) -> list[str]:
        return [it for it in (self.path, *self.copies) if it != self.kept]


def choose(
    conflicts: list[ConflictCopy],
    name: str,
    *,
    mine: bool | None,
    keep: str | None,
    noted: Collection[str] = (),
) -> Choice:
    """`name` is one copy, or a file with all of its copies.

    `noted` are the copies that were made for that name, which the branch may have changed since.
    """
    if (mine is None) == (keep is None):
        raise InvalidInput("give one of --mine, --theirs and --keep")
    moved = next((it.path for it in conflicts if it.copy in noted), None)
    named = (
        [it for it in conflicts if it.copy == name]
        or [it for it in conflicts if it.path == name]
        or [it for it in conflicts if it.path == moved]
    )
    if not named:
        raise NotFound(f"'{printable(name)}' has no conflict; `branchworker conflicts` lists them")
    path, copies = named[0].path, [it.copy for it in named]
    versions = {posixpath.basename(it): it for it in (path, *copies)}  # all in one directory
    choices = " or ".join(f"`--keep {printable(it)}`" for it in versions)
    if keep is not None:
        if (kept := versions.get(posixpath.basename(keep))) is None:
            raise InvalidInput(f"'{printable(keep)}' is no version of that file; give {choices}")
        return Choice(path, kept, copies)
    ours = {it.path if it.mine_is_in == "path" else it.copy for it in named if it.mine_is_in}
    wanted = ours if mine else set(versions.values()) - ours
    if len(ours) != 1 or len(wanted) != 1:
        why = (
            "has several other versions" if len(ours) == 1 else "has no one version known as yours"
        )
        raise InvalidInput(
            f"{printable(path)} {why}. Name the file whose content is to stay: {choices}."
            " `branchworker conflicts` says who wrote each"
        )
    return Choice(path, wanted.pop(), copies)


class Home(NamedTuple):
    """Where a target's files are on disk."""

    root: Path
    prefix: str
    is_clone: bool

    def on_branch(self, file: Path) -> str | None:
        inside = file.is_relative_to(self.root)
        return f"{self.prefix}{file.relative_to(self.root)}" if inside else None

    def on_disk(self, path: str) -> Path:
        return self.root / path.removeprefix(self.prefix)


def home_of(snapshot: Queries, name: str) -> Home | None:
    for target in snapshot.targets(name):
        branch, prefix = snapshot.branch(target.branch), to_text(target.policy.prefix)
        if branch.is_clone:
            return Home(Path(branch.settings["work_tree"]), prefix, is_clone=True)
        if target.folder is not None:
            root = Path(os.fsdecode(snapshot.folder(target.folder).root))
            return Home(root if root.is_dir() else root.parent, prefix, is_clone=False)
    return None


def summary(choice: Choice, *, mine: bool | None) -> str:
    if mine is not None:
        result = f"has {'your' if mine else 'their'} version"
    else:
        result = "is as it was" if choice.kept == choice.path else f"has what was in {choice.kept}"
    return f"{choice.path} {result}; removed {listed(choice.copies)}"


def apply_in_clone(clone: Clone, choice: Choice) -> None:
    """The next scan commits it, as any other change of the files."""
    with clone.objects() as objects:
        head = Tree(objects, str(objects.head.target))
        _check_committed(clone, head, choice.dropped)
        _check_publishable(clone, head, choice)
    file = clone.work_tree / choice.path
    if choice.kept != choice.path:
        kept = clone.work_tree / choice.kept
        if _is_directory(file) or _is_directory(kept):
            _remove(file)
        os.replace(kept, file)
    for copy in choice.copies:
        _remove(clone.work_tree / copy)


def _check_committed(clone: Clone, head: Tree, names: list[str]) -> None:
    """By content, since `git status` does not look at a file that is marked."""
    disk = Disk(clone, clone.work_tree)
    paths = list(map(to_bytes, names))
    if disk.reachable(paths) != paths:
        raise InvalidInput(f"{listed(names)} cannot be reached in {clone.work_tree}")
    for path in paths:
        if _is_directory(clone.work_tree / to_text(path)):
            paths += (path + b"/" + it for it in os.listdir(disk.root + path))
    prints, _ = disk.examine(paths)
    wanted = {path: (head.file(path) or NOTHING).oid for path in paths}
    unlike = {path: it for path, it in prints.items() if it.oid not in (ABSENT, wanted[path])}
    stored = disk.as_stored(unlike, WORK)
    if lost := [to_text(path) for path, it in stored.items() if it.oid != wanted[path]]:
        raise InvalidInput(
            f"{listed(lost)} would lose changes that are in no commit;"
            " run `branchworker sync` first, or move them away"
        )


def _check_publishable(clone: Clone, head: Tree, choice: Choice) -> None:
    """Or only half of the choice would go out: the removal of the copy that it keeps."""
    names = [f":(literal){it}" for it in {*choice.dropped, *choice.copies}]
    for entry in clone.git(["ls-files", "-v", "-z", "--", *names], WORK).stdout.split(b"\0"):
        if entry[:1] in (b"h", b"s", b"S"):
            raise InvalidInput(
                f"{printable(entry[2:])} is marked skip-worktree or assume-unchanged, so no change"
                " to it is published; remove the mark with `git update-index` first"
            )
    moves = _moves(head, choice)
    attributes = attributes_of(clone, [*moves, *moves.values()], [b"filter"], WORK)
    disk = Disk(clone, clone.work_tree)
    stored = disk.as_stored(disk.examine(moves)[0], WORK)
    for source, place in moves.items():
        had, needs = (filter_name(attributes.get(it, {})) for it in (source, place))
        if had != needs:
            raise _other_filter(source, place, needs or had)
        if stored[source] == UNKNOWN:
            why = f"its filter '{had}' does not work here" if had else "Git cannot read it"
            raise InvalidInput(
                f"{printable(source)} cannot be published as {printable(place)}: {why};"
                " resolve this in a clone that can read it"
            )


def edits_for(view: View, choice: Choice, author: str) -> list[Edit] | InvalidInput:
    """For a branch with no clone. Each expects what it replaces, so nothing newer is lost.

    An objection is returned, since a view takes what is raised in it for damage.
    """
    tree, moves = view.tree, _moves(view.tree, choice)
    names = {*choice.dropped, *choice.copies}
    old = {path: entry for name in names for path, entry in _files(tree, name).items()}
    new = {place: old[source] for source, place in moves.items()}
    view.source.get_blobs([it.oid for it in new.values()])
    filters = _filters(view, [*moves, *new])
    for source, place in moves.items():
        if filters[source] != filters[place]:
            return _other_filter(source, place, filters[place] or filters[source])
    edits = []
    for path in sorted({*old, *new}):
        mode, oid = new.get(path, (DELETED, ABSENT))
        content = view.objects[oid].read_raw() if path in new else b""
        expect = Expectation.one_of([old[path].oid if path in old else ABSENT])
        edits.append(Edit(path, author, mode, oid, None, FILTERED, content, expect))
    return edits


def _filters(view: View, paths: list[bytes]) -> dict[bytes, str | None]:
    repository, tree = view.source.repository, view.tree
    view.source.get_blobs([it.oid for it in map(tree.file, files_for(paths)) if it])
    found = attributes_in(tree, paths, repository, view.objects, view.snapshot, WORK)
    return {path: filter_name(it) for path, it in found.items()}


def _other_filter(source: bytes, place: bytes, name: str | None) -> InvalidInput:
    """The copy's bytes would be plaintext under git-crypt, or be encrypted twice."""
    return InvalidInput(
        f"only one of {printable(source)} and {printable(place)} goes through the filter '{name}';"
        " write the content that you want to the file in a clone that has this filter, and delete"
        " the copy"
    )


def _files(tree: Tree, name: str) -> dict[bytes, Entry]:
    entry = tree.file(path := to_bytes(name))
    return {path: entry} if entry else dict(tree.files_below(path))


def _moves(tree: Tree, choice: Choice) -> dict[bytes, bytes]:
    """Each file of a copy that is kept, with the path that it gets."""
    kept, path = to_bytes(choice.kept), to_bytes(choice.path)
    files = _files(tree, choice.kept) if kept != path else {}
    return {file: path + file.removeprefix(kept) for file in files}


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    if _is_directory(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
