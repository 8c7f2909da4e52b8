"""One look at a folder: the edits that would bring the baseline up to what is on disk."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from branchworker.admission import WorkClass
from branchworker.events.edits import (
    ABSENT,
    DELETED,
    FILE,
    FROM_FOLDER,
    KEEP_MODE,
    REGULAR,
    SUBMODULE,
    UNSEEN,
    Edit,
)
from branchworker.folders.baselines import View
from branchworker.folders.identities import owner
from branchworker.folders.ignores import Ignores
from branchworker.folders.layout import Layout
from branchworker.folders.nested import Nested, Unusable
from branchworker.folders.reading import Held, Reader, Version
from branchworker.folders.survey import Findings, Survey
from branchworker.workers.commits.filters import ATTRIBUTES
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.repository import Repository, is_true

Update = tuple[bytes, Seen, Edit | None]
"""A file's new baseline, and its edit unless only the stamp is new."""


@dataclass(frozen=True, slots=True)
class Source:
    """All that is fixed about how a folder becomes edits."""

    layout: Layout
    repository: Repository  # what Git evaluates ignores and attributes in
    ignores: Ignores
    prefix: bytes
    author: str
    author_from_owner: bool
    in_clone: bool


@dataclass
class Comparison:
    source: Source
    view: View
    work: WorkClass
    first_attachment: bool

    found: Findings = field(init=False)
    was_full: bool = False
    all_gone: bool = False  # nothing is left of what the baseline holds
    notes: dict[bytes, str] = field(default_factory=dict)  # worth saying, but nothing is held
    unsettled: set[bytes] = field(default_factory=set)  # to be looked at again in a moment
    _links: list[Version] = field(default_factory=list)
    _added: dict[str, str] = field(default_factory=dict)  # the author of each new file's blob

    def survey(self, paths: set[bytes]) -> None:
        self.was_full = b"" in paths
        wanted = self.view.suspects(self.work) if self.was_full else None
        paths = paths if wanted is None else wanted
        plain: set[bytes] = set()
        distrust = False
        while True:
            survey = Survey(
                self.source.layout, self.source.ignores, self.view, self.source.prefix, self.work
            )
            self.found = survey.run(
                paths, wanted=wanted or (), plain_directories=plain, distrust_stamps=distrust
            )
            if broken := self._inspect_repositories():
                plain |= broken
            elif not distrust and (governed := self._with_new_attributes()):
                paths, distrust = paths | governed, True
            else:
                break
        gone = len(self.found.gone)
        self.all_gone = gone > 0 and not self.view.has_more_than(gone)

    def updates(self) -> Iterator[Update]:
        """Lazily, so that only the files in hand are in memory."""
        found = self.found
        suspects = found.suspects
        if self.source.author_from_owner:
            suspects = dict(sorted(suspects.items(), key=lambda item: item[1].st_uid))
        reader = Reader(self.source.repository, lambda: self._settings, self.work)
        for version in self._links:
            yield self._update(version, self.source.author)
        for read in reader.read(suspects):
            if isinstance(read, Held):
                if read.reason is not None:
                    found.problems[read.path] = read.reason
                if read.reason is None or read.passing:
                    self.unsettled.add(read.path)
                continue
            if not read.stamp and not self.source.in_clone:
                self.unsettled.add(read.path)
            by_owner = self.source.author_from_owner
            yield self._update(
                read, owner(suspects[read.path].st_uid) if by_owner else self.source.author
            )

    def lost(self) -> set[bytes]:
        """The files that are gone and were not renamed. Known once `updates` has run."""
        return {path for path in self.found.gone if self.found.known[path].oid not in self._added}

    def deletion(self, path: bytes) -> Edit:
        base = self.found.known[path].oid
        author = self._added.get(base, self.source.author)  # so that a rename is one commit
        return Edit(self.source.prefix + path, author, DELETED, ABSENT, base, FROM_FOLDER, b"")

    @cached_property
    def _settings(self) -> Mapping[str, str]:
        return self.source.repository.settings(self.work)

    def _update(self, version: Version, author: str) -> Update:
        path, mode, oid, flags, content, stamp = version
        seen = self.found.known.get(path)
        old_mode = seen.mode if seen and seen.mode in REGULAR else FILE
        if self.source.in_clone and mode in REGULAR and mode != old_mode:
            mode = mode if is_true(self._settings.get("core.filemode", "true")) else old_mode
        if seen is None:
            base = UNSEEN if self.first_attachment else ABSENT
            self._added[oid] = author
        elif (seen.mode, seen.oid) == (mode, oid):
            return path, Seen(mode, oid, stamp), None
        else:
            base = seen.oid
            flags |= KEEP_MODE if seen.mode == mode and mode in REGULAR else 0
        edit = Edit(
            self.source.prefix + path, author, mode, oid, base, flags | FROM_FOLDER, content
        )
        return path, Seen(mode, oid, stamp), edit

    def _inspect_repositories(self) -> set[bytes]:
        """Return the directories whose `.git` is no repository, so that their files count."""
        self._links, broken = [], set()
        for path in self.found.repositories:
            nested = Nested(self.source.layout.root, path, self.source.repository.cancel)
            head, seen = nested.head(self.work), self.found.known.get(path)
            if head is Unusable.BROKEN and not (seen and seen.mode == SUBMODULE):
                self.notes[path] = "has a .git that is no repository; its other files are published"
                broken.add(path)
            elif isinstance(head, Unusable):
                self.notes[path] = "is a repository with no commit to record, so it is left out"
            elif seen is None or seen.mode != SUBMODULE:
                self.notes[path] = "is a repository, so its commit is published and not its files"
                self._links.append(Version(path, SUBMODULE, head, 0, b"", b""))
            elif head == seen.oid:
                continue
            elif not self.source.in_clone or nested.is_ahead_of(seen.oid, self.work):
                self._links.append(Version(path, SUBMODULE, head, 0, b"", b""))
            else:  # publishing it would undo somebody's update
                self.notes[path] = "is behind its recorded commit; run `git submodule update`"
        return broken

    def _with_new_attributes(self) -> set[bytes]:
        """Directories whose files may now convert differently. A clone leaves that to Git."""
        if self.source.in_clone or self.first_attachment:
            return set()
        touched = (path.rpartition(b"/") for path in (*self.found.suspects, *self.found.gone))
        return {directory for directory, _, name in touched if name == ATTRIBUTES}
