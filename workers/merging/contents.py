"""Three-way merges of files: Git's, then the format's, then the check of the result."""

from collections.abc import Iterator
from typing import NamedTuple

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.events.edits import ABSENT, FILE
from branchworker.events.paths import parents_of
from branchworker.events.text import to_text
from branchworker.workers.commits.attributes import (
    Attributes,
    Scope,
    filter_name,
    is_attribute_file,
)
from branchworker.workers.commits.blobs import Blobs, Later
from branchworker.workers.commits.tree import Entry
from branchworker.workers.merging import formats, trial

_FORBIDDING = (b"unset", b"binary")
_BUILT_IN = (None, b"set", b"text", b"union")
_MOST_PER_TRIAL = 2000  # fast-import is quadratic in the size of a directory


class Merge(NamedTuple):
    scope: Scope
    path: bytes
    base: str  # ABSENT if both sides added the file
    published: str
    ours: str


class Merges:
    """Collects merges while commits are planned, so that two processes do thousands of them."""

    def __init__(self, blobs: Blobs, attributes: Attributes, work: WorkClass) -> None:
        self._blobs = blobs
        self._attributes = attributes
        self._work = work
        self._results: dict[Merge, str | None] = {}
        self.questions: set[Merge] = set()
        self.failed_drivers: dict[Merge, str] = {}
        self.at_once: set[bytes] = set()  # paths whose further merges wait for no batch

    def ask(self, merge: Merge) -> None:
        if merge not in self._results:
            self.questions.add(merge)

    def result(self, merge: Merge) -> str | None:
        """The merged blob, or None for a conflict. Raises Later."""
        if merge not in self._results:
            self.questions.add(merge)
            is_ready = self._blobs.require(merge.published) & self._blobs.require(merge.ours)
            if not is_ready or merge.path not in self.at_once:
                raise Later
            self.questions.remove(merge)
            self._answer([merge])
        return self._results[merge]

    def answer(self) -> set[bytes]:
        """Do those whose versions are all at hand, and return their paths."""
        has = self._blobs.has
        ready = sorted(
            it
            for it in self.questions
            if has(it.published) and has(it.ours) and (it.base == ABSENT or has(it.base))
        )
        self.questions = set()
        self._answer(ready)
        return {it.path for it in ready}

    def _answer(self, questions: list[Merge]) -> None:
        for merge in questions:
            self._attributes.ask(merge.scope, [merge.path])
        self._attributes.answer()
        groups: dict[tuple[Scope, bytes | None], list[Merge]] = {}
        for merge in questions:
            self._results[merge] = None
            attributes = self._attributes_of(merge)
            name = attributes.get(b"merge") or self._attributes.default_driver(merge.scope)
            # Git would write out a marker of any size, for each conflict.
            if name not in _FORBIDDING and len(attributes.get(b"conflict-marker-size", b"")) < 4:
                driver = None if name in _BUILT_IN else name
                groups.setdefault((merge.scope, driver), []).append(merge)
        for (scope, driver), merges in groups.items():
            for batch in _batches(merges):
                try:
                    unmerged = self._run(scope, batch, has_driver=driver is not None)
                except GitError as error:  # a driver that dies or hangs has not merged its files
                    if driver is None or error.kind not in (Failure.OTHER, Failure.TIMEOUT):
                        raise
                    unmerged = batch
                if unmerged and driver and self._attributes.has_driver(scope, driver):
                    self.failed_drivers |= dict.fromkeys(unmerged, to_text(driver))
        for merge in questions:
            if self._results[merge] is None and is_attribute_file(merge.path):
                self._results[merge] = self._with_all_rules(merge)

    def _with_all_rules(self, merge: Merge) -> str | None:
        """A rule that went into a conflict copy would stop applying, and it may encrypt."""
        sides = (merge.base, merge.published, merge.ours)
        merged = formats.union(*(b"" if it == ABSENT else self._blobs.read(it) for it in sides))
        return None if merged is None else self._blobs.add(merged)

    def _run(self, scope: Scope, merges: list[Merge], *, has_driver: bool) -> list[Merge]:
        """Return those that Git left in conflict."""
        # Where no attribute can depend on a path, one directory spares Git a tree for each.
        named = {it.path if any(scope) else b"%d" % n: it for n, it in enumerate(merges)}
        base = {name: Entry(FILE, it.base) for name, it in named.items() if it.base != ABSENT}
        published = {name: Entry(FILE, it.published) for name, it in named.items()}
        ours = {name: Entry(FILE, it.ours) for name, it in named.items()}
        # A union keeps the order of publication. A driver may keep only the side that it calls
        # ours, which must be the one that is in no published commit.
        first, second = (ours, published) if has_driver else (published, ours)
        within = self._attributes.checkout(scope)
        with trial.merged(base, first, second, self._blobs, self._work, within) as result:
            for name, merge in named.items():
                entry = None if name in result.conflicts else result.tree.file(name)
                content = self._checked(merge, entry and result.objects[entry.oid].read_raw())
                self._results[merge] = None if content is None else self._blobs.add(content)
            return [merge for name, merge in named.items() if name in result.conflicts]

    def _checked(self, merge: Merge, by_git: bytes | None) -> bytes | None:
        path, read = merge.path, self._blobs.read
        if not formats.is_known(path) or (by_git is not None and not formats.is_checked(path)):
            return by_git
        published, ours = read(merge.published), read(merge.ours)
        if by_git is not None and formats.is_sound(path, by_git, published, ours):
            return by_git
        attributes = self._attributes_of(merge)
        if b"merge" in attributes or filter_name(attributes):  # its blobs may be ciphertext
            return None
        base = None if merge.base == ABSENT else read(merge.base)
        return formats.resolve(path, base, published, ours)

    def _attributes_of(self, merge: Merge) -> dict[bytes, bytes]:
        return self._attributes.of(merge.scope, merge.path)[0]


def _batches(merges: list[Merge]) -> Iterator[list[Merge]]:
    """In path order. One tree holds a path only once, and no file where a directory is."""
    while merges:
        batch: dict[bytes, Merge] = {}
        rest = []
        for merge in merges:
            is_taken = merge.path in batch or not batch.keys().isdisjoint(parents_of(merge.path))
            if is_taken or len(batch) == _MOST_PER_TRIAL:
                rest.append(merge)
            else:
                batch[merge.path] = merge
        yield list(batch.values())
        merges = rest
