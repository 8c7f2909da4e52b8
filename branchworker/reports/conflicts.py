"""A target's conflict copies, and whose version is where.

A copy's name proves nothing: anybody may have chosen it, and it travels to every clone. A side is
called ours only on this folder's own records.
"""

import os
import posixpath
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import pygit2

from branchworker.clones.clone import Clone
from branchworker.clones.replay import described
from branchworker.events.edits import ABSENT, DELETED, DIRECTORY, blob_id
from branchworker.events.outcomes import Commit
from branchworker.events.paths import CopyParts, conflict_copy, copy_parts
from branchworker.events.text import to_text
from branchworker.reads.sources import WORK
from branchworker.reads.view import ANY_AGE, View
from branchworker.reports import provenance
from branchworker.reports.provenance import Change, Changes
from branchworker.reports.shapes import ConflictCopy
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.journal.catalog import TargetRecord
from branchworker.workers.journal.copies import Copy
from branchworker.workers.repository import Repository

Side = Literal["path", "copy"] | None

_MAYBE_CUT = 252  # bytes of a copy's name, from which on it may lack the end of its stem


def copies_of(view: View, record: TargetRecord, *, thorough: bool) -> list[ConflictCopy]:
    """Unless `thorough`, no author is named, and a mirror is not searched for others' copies."""
    repository, prefix, tree = view.source.repository, record.policy.prefix, view.tree
    rows = view.snapshot.copies_below(record.branch, prefix)
    if (tip := view.tip and view.tip.commit) is None:
        return []
    if repository.work_tree is not None:
        ref = f"refs/heads/{view.snapshot.branch(record.branch).name}"
        listing = _Listing(repository, view.objects, tip, rows, _on_disk(repository))
        return listing.report(listing.by_reflog(ref), origins=thorough)

    def in_folder(path: bytes) -> str | None:
        seen = record.folder and view.snapshot.baseline_at(record.folder, path.removeprefix(prefix))
        return seen.oid if seen else None

    known = [it.copy for it in rows]
    places = [prefix.removesuffix(b"/")] if thorough else known
    files = [*known, *(path for it in places for path, _ in tree.files_below(it))]
    present = (it for it in filter(copy_parts, files) if view.file(it, ANY_AGE).mode != DELETED)
    listing = _Listing(repository, view.objects, tip, rows, present)
    return listing.report(lambda pair: listing.by_journal(pair, in_folder), origins=thorough)


def copies_in(clone: Clone) -> list[ConflictCopy]:
    """Of a clone that has no journal."""
    with clone.objects() as objects:
        if objects.head_is_unborn:
            return []
        listing = _Listing(clone, objects, str(objects.head.target), [], _on_disk(clone))
        return listing.report(listing.by_reflog(objects.head.name), origins=True)


def _on_disk(clone: Repository) -> list[bytes]:
    root = clone.work_tree
    assert root is not None
    listing = clone.git(["ls-files", "-z", "--", "*.conflict-*"], WORK).stdout.split(b"\0")[:-1]
    return [it for it in listing if os.path.lexists(root / os.fsdecode(it))]


class _Pair(NamedTuple):
    path: bytes
    parts: CopyParts
    rows: list[Copy]  # what the journal says of the copy, perhaps from before it was moved

    @property
    def names(self) -> set[bytes]:
        return {self.path, *(it.path for it in self.rows)}

    @property
    def copies(self) -> set[bytes]:
        return {self.parts.copy, *(it.copy for it in self.rows)}

    @property
    def writers(self) -> set[str]:
        """Those here whose conflict made the copy."""
        return {it.writer for it in self.rows if it.writer is not None}


class _Listing:
    def __init__(
        self,
        repository: Repository,
        objects: pygit2.Repository,
        tip: str,
        rows: list[Copy],
        files: Iterable[bytes],
    ) -> None:
        self._repository = repository
        self._objects = objects
        self._tip = tip
        self._tree = Tree(objects, tip)
        self._rows: dict[bytes, list[Copy]] = {}
        for row in rows:
            self._rows.setdefault(posixpath.basename(row.copy), []).append(row)
        named = {it for it in map(copy_parts, files) if it and self._tree.entry(it.copy)}
        self._candidates = [self._pairs_for(it) for it in named]
        self._paths = {
            p for pairs in self._candidates for it in pairs for p in it.names | it.copies
        }

    def report(self, side_of: Callable[[_Pair], Side], *, origins: bool) -> list[ConflictCopy]:
        found = []
        for pairs in self._candidates:
            if len(pairs) > 1:  # long names that start alike
                pairs = [it for it in pairs if self._has_held(it.names, it.parts.short_id)]
            if len(pairs) == 1 and self._is_copy(pair := pairs[0]):
                path, copy = pair.path, pair.parts.copy
                commits = [self._origin(pair, it) if origins else None for it in (path, copy)]
                side, exists = side_of(pair), self._oid(path) != ABSENT
                found.append(ConflictCopy(to_text(path), to_text(copy), side, exists, *commits))
        return sorted(found, key=lambda it: (it.path, it.copy))

    def by_reflog(self, ref: str) -> Callable[[_Pair], Side]:
        """Ours is the version that was last committed in this clone."""
        changes: Changes = {}
        if self._paths:
            changes = provenance.made_here(self._repository, self._objects, ref, self._paths)

        def side_of(pair: _Pair) -> Side:
            if not (written := self._writes(pair, changes)):
                return None
            last, copy = written[0], self._oid(pair.parts.copy)
            if last.new != self._oid(pair.path):
                return "copy" if last.new == copy else None
            # Otherwise the copy may be ours as well, from before an edit of the other's version.
            is_theirs = pair.writers or not (
                self._has_copy(pair, last.commit) or any(it.new == copy for it in written)
            )
            return "path" if is_theirs else None

        return side_of

    def by_journal(self, pair: _Pair, in_folder: Callable[[bytes], str | None]) -> Side:
        """Ours is the version that the folder has, or that a caller's conflict left in the file."""
        held = {name: oid for name in pair.names if (oid := in_folder(name))}
        file = self._oid(pair.path)
        if file != self._oid(pair.parts.copy) in held.values():
            return "copy"
        if not pair.writers:
            return None
        if held:
            is_ours = any(oid in (file, self._oid(name)) for name, oid in held.items())
        else:
            made = [it.commit for it in self._history[pair.parts.copy] if it.old == ABSENT][:1]
            left = (Tree(self._objects, it).entry(pair.path) for it in made if self._is_whole(it))
            origin = self._origin(pair, pair.path)
            is_ours = any(it and it.oid == file for it in left) or bool(
                origin and origin.author in pair.writers
            )
        return "path" if is_ours else None

    def _pairs_for(self, parts: CopyParts) -> list[_Pair]:
        directory, name = posixpath.split(parts.copy)
        alike, tree = self._rows.get(name, []), self._tree
        rows = [it for it in alike if it.copy == parts.copy] or [
            it for it in alike if not tree.entry(it.copy) and not tree.entry(it.path)
        ]
        originals = []
        if len(name) >= _MAYBE_CUT:
            beside = (posixpath.join(directory, it) for it, _ in tree.listing(directory))
            originals = [
                it
                for it in beside
                if conflict_copy(it, parts.short_id) == parts.copy and not copy_parts(it)
            ]
            noted = {posixpath.basename(it.path) for it in rows}
            originals = [it for it in originals if posixpath.basename(it) in noted] or originals
        return [_Pair(it, parts, rows) for it in originals or [parts.original]]

    def _is_copy(self, pair: _Pair) -> bool:
        """The id in a real one's name is that of what it first held."""
        copy, short_id = pair.parts.copy, pair.parts.short_id
        entry = self._tree.entry(copy) or Entry(DELETED, ABSENT)
        mark = entry.oid
        if entry.mode == DIRECTORY:
            files = [(pair.path + it[len(copy) :], e) for it, e in self._tree.files_below(copy)]
            mark = blob_id(repr(sorted(files)).encode())
        return (
            bool(pair.rows)
            or mark.startswith(short_id)
            or self._has_held({copy, pair.path}, short_id)
        )

    def _has_held(self, paths: set[bytes], short_id: str) -> bool:
        versions = (oid for p in paths for it in self._history[p] for oid in (it.old, it.new))
        return any(oid != ABSENT and oid.startswith(short_id) for oid in versions)

    def _origin(self, pair: _Pair, place: bytes) -> Commit | None:
        """The commit that wrote to the file what is now at this place."""
        oid = self._oid(place)
        writes = (it.commit for it in self._writes(pair, self._history) if it.new == oid)
        commit = next(filter(self._is_whole, writes), None)
        return replace(described(self._objects, [commit], "")[0], target=None) if commit else None

    def _writes(self, pair: _Pair, changes: Changes) -> list[Change]:
        """A file that arrives beside its copy was only moved there."""
        return sorted(
            it
            for name in pair.names
            for it in changes[name]
            if it.new != ABSENT and not (it.old == ABSENT and self._has_copy(pair, it.commit))
        )

    def _has_copy(self, pair: _Pair, commit: str) -> bool:
        return any(map(Tree(self._objects, commit).entry, pair.copies))

    def _is_whole(self, commit: str) -> bool:
        """Where history is cut off, a commit seems to add everything."""
        return commit not in self._repository.shallow_commits()

    def _oid(self, path: bytes) -> str:
        return entry.oid if (entry := self._tree.entry(path)) else ABSENT

    @cached_property
    def _history(self) -> Changes:
        return provenance.in_history(self._repository, self._tip, self._paths)
