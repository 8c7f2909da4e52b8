"""A target's content: its branch's tip with the accepted edits on top."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

import pygit2

from branchworker.events.edits import ABSENT, DELETED, OUTDATED
from branchworker.reads.sources import Source, Tip
from branchworker.workers.clock import NEVER, Moment
from branchworker.workers.commits.attributes import is_attribute_file
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.journal.catalog import BranchRecord
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.journal.queries import Snapshot


class Freshness(NamedTuple):
    """How old the knowledge of the tip may be."""

    asked: Moment
    max_age: float = 0
    minds_pushes: bool = True  # one that is under way may have landed, and been built on

    def allows(self, tip: Tip | None) -> bool:
        if tip is None:
            return False
        age = self.asked.time - tip.as_of.time
        return tip.as_of > self.asked or (self.max_age > 0 and age <= self.max_age)


ANY_AGE = Freshness(NEVER._replace(time=0), float("inf"), minds_pushes=False)


class Stale(Exception):
    """The remote must be asked first. If that is `optional`, the journal has an answer anyway."""

    def __init__(self, *, optional: bool) -> None:
        self.optional = optional


class View:
    """One moment of a branch. It never waits for the remote, and raises Stale instead."""

    def __init__(
        self,
        snapshot: Snapshot,
        branch: BranchRecord,
        source: Source,
        tip: Tip | None,
        handles: ExitStack,
    ) -> None:
        self.snapshot = snapshot
        self.source = source
        self.tip = tip
        self._branch = branch
        self._handles = handles
        self._after = tip.landed_through if tip else 0

    def file(self, path: bytes, freshness: Freshness) -> StoredEdit:
        """As the edit that gives the path its content. Only one from the journal has a `seq`."""
        edits = self.snapshot.edits_of_path(self._branch.id, path, self._after)
        if (accepted := self._last_word(path, edits)) is None:
            if not freshness.allows(self.tip):
                raise Stale(optional=False)
            return as_edit(path, self.tree.file(path))
        edit, position = accepted
        if freshness.minds_pushes and not freshness.allows(self.tip):
            if position <= self._branch.restored_through:  # it may be long out of date
                raise Stale(optional=False)
            is_closed = position <= self._branch.closed_through
            if is_closed and self.snapshot.push_in_doubt(self._branch.id) is not None:
                raise Stale(optional=True)
        return edit

    def fresh_tip(self, freshness: Freshness) -> str | None:
        if self.tip is None or not freshness.allows(self.tip):
            raise Stale(optional=False)
        return self.tip.commit

    def accepted_below(self, directory: bytes, freshness: Freshness) -> dict[bytes, StoredEdit]:
        """The journal's last word on each path there, for a tip that `freshness` allows."""
        self.fresh_tip(freshness)
        by_path: dict[bytes, list[StoredEdit]] = {}
        for edit in self.snapshot.edits_below(self._branch.id, directory, self._after):
            by_path.setdefault(edit.path, []).append(edit)
        for _, prefix in self._prunes:
            if prefix.startswith(directory) or directory.startswith(prefix):
                for path, _ in self.tree.files_below(max(prefix, directory)[:-1]):
                    by_path.setdefault(path, [])
        words = {path: self._last_word(path, reversed(edits)) for path, edits in by_path.items()}
        return {path: word[0] for path, word in words.items() if word is not None}

    def touched(self, target: str, prefix: bytes, since: int) -> set[bytes]:
        """The paths that a target's accepted edits may change."""
        paths = self.snapshot.unpublished_paths(self._branch.id, target, since)
        for directory in {it for _, it in self._prunes if it.startswith(prefix)}:
            paths.update(path for path, _ in self.tree.files_below(directory.removesuffix(b"/")))
        return paths

    @cached_property
    def objects(self) -> pygit2.Repository:
        if self.tip is None:
            raise Stale(optional=False)
        return self._handles.enter_context(self.source.repository.objects())

    @cached_property
    def tree(self) -> Tree:
        """Of the tip alone."""
        return Tree(self.objects, self.tip and self.tip.commit)

    @cached_property
    def _prunes(self) -> list[tuple[int, bytes]]:
        return self.snapshot.prunes(self._branch.id, self._after)

    def _last_word(
        self, path: bytes, newest_first: Iterable[StoredEdit]
    ) -> tuple[StoredEdit, int] | None:
        """Of the journal on a path, and its place in the order."""
        covering = (first for first, prefix in self._prunes if path.startswith(prefix))
        pruned_at = 0 if is_attribute_file(path) else next(covering, 0)
        for edit in newest_first:
            if (position := edit.seq or 0) < pruned_at:
                break
            if not edit.is_void and not edit.flags & OUTDATED:
                return edit, position
        return (as_edit(path, None), pruned_at) if pruned_at else None


def as_edit(path: bytes, entry: Entry | None) -> StoredEdit:
    return StoredEdit(None, path, *(entry or (DELETED, ABSENT)), None, 0, 0)
