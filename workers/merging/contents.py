"""Three-way merges of files: Git's, then the format's, then the check of the result."""

from collections.abc import Iterator
from typing import NamedTuple

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.events.edits import ABSENT, FILE
from branchworker.events.paths import parents_of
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
        self.at_once = False  # for a long chain of merges, where planning again costs more

    def result(self, merge: Merge) -> str | None:
        """The merged blob, or None for a conflict. Raises Later."""
        if merge not in self._results:
            if not (self._blobs.require(merge.published) & self._blobs.require(merge.ours)):
                raise Later
            self.questions.add(merge)
            if not self.at_once:
                raise Later
            self.answer()
        return self._results[merge]

    def answer(self) -> None:
        questions, self.questions = sorted(self.questions), set()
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
                    self._run(scope, batch, has_driver=driver is not None)
                except GitError as error:  # a driver that dies or hangs has not merged its files
                    if driver is None or error.kind not in (Failure.OTHER, Failure.TIMEOUT):
                        raise
        for merge in questions:
            if self._results[merge] is None and is_attribute_file(merge.path):
                self._results[merge] = self._with_all_rules(merge)

    def _with_all_rules(self, merge: Merge) -> str | None:
        """A rule that went into a conflict copy would stop applying, and it may encrypt."""
        sides = (merge.base, merge.published, merge.ours)
        merged = formats.union(*(b"" if it == ABSENT else self._blobs.read(it) for it in sides))
        return None if merged is None else self._blobs.add(merged)

    def _run(self, scope: Scope, merges: list[Merge], *, has_driver: bool) -> None:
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
            is_taken = any(it in batch for it in (merge.path, *parents_of(merge.path)))
            if is_taken or len(batch) == _MOST_PER_TRIAL:
                rest.append(merge)
            else:
                batch[merge.path] = merge
        yield list(batch.values())
        merges = rest
