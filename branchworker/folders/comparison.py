"""One look at a folder: the edits that would bring the baseline up to what is on disk."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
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
    SYMLINK,
    UNSEEN,
    Edit,
    Expectation,
)
from branchworker.events.paths import ATTRIBUTES, parents_of
from branchworker.events.text import counted, listed, to_text
from branchworker.folders import rename_guesses
from branchworker.folders.baselines import View
from branchworker.folders.descriptors import is_open_for_writing
from branchworker.folders.file_reader import Held, Reader, Version
from branchworker.folders.holds import Holds, allow_option
from branchworker.folders.identities import owner
from branchworker.folders.ignores import IGNORE_FILE, Ignores
from branchworker.folders.layout import Layout, is_temporary
from branchworker.folders.nested import Nested, Unusable, not_checked_out, with_edits
from branchworker.folders.survey import Findings, Survey
from branchworker.folders.unfinished import Writers
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.repository import Repository, is_true

_UNPUSHED = "it is a submodule whose commit is on no remote; run `git push` in it"
_EDITED = "it is a submodule with uncommitted changes; commit and push them in it"
_TRACKED_AGAIN = (
    "was untracked by your commit, but is not ignored, so it is published again. To keep it off the"
    " branch, ignore it and then `git rm --cached` it"
)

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
    tracked_only: bool
    longest_path: int  # that the journal takes


@dataclass
class Comparison:
    source: Source
    view: View
    work: WorkClass
    first_attachment: bool
    writers: Writers
    patient: bool

    found: Findings = field(init=False)
    was_full: bool = False
    files_read: int = 0
    added: list[bytes] = field(default_factory=list)
    notes: dict[bytes, str] = field(default_factory=dict)  # worth saying, but nothing is held
    unsettled: set[bytes] = field(default_factory=set)  # to be looked at again in a moment
    waiting: set[bytes] = field(default_factory=set)  # those of them that are held until then
    withdrawn: set[bytes] = field(default_factory=set)  # ignored before the branch had them
    postponed: dict[bytes, bytes] = field(default_factory=dict)  # deletions, each with its heir
    _secrets: set[bytes] = field(default_factory=set)  # that are held
    _links: list[Version] = field(default_factory=list)
    _written: dict[bytes, tuple[str, str]] = field(default_factory=dict)  # blob and author

    def survey(self, paths: set[bytes]) -> None:
        source = self.source
        self.was_full = b"" in paths
        wanted = self.view.suspects(self.work) if self.was_full else None
        if wanted is not None:
            paths = wanted | set(filter(self.view.at, not_checked_out(source.layout.root)))
        plain: set[bytes] = set()
        distrust = False
        while True:
            survey = Survey(
                source.layout,
                source.ignores,
                self.view,
                source.prefix,
                self.work,
                in_clone=source.in_clone,
                tracked_only=source.tracked_only,
                longest_path=source.longest_path,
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
        if not source.in_clone:  # there, as in Git, a tracked file is followed until `git rm`
            self._find_ignored_later(survey)
        self._note_what_is_left_out()

    def obstacles(self) -> dict[bytes, set[bytes]]:
        """For a file that takes the place of a directory, or the reverse: what must go first."""
        gone, blocked = self.found.gone, defaultdict(set)
        present = {*self.found.suspects, *self.found.repositories} if gone else set()
        for path in gone:
            for parent in present.intersection(parents_of(path)):
                blocked[parent].add(path)
        for path in present:
            for parent in gone.intersection(parents_of(path)):
                blocked[path].add(parent)
        return blocked

    def updates(
        self, *, leaving_out: Collection[bytes] = (), only: Collection[bytes] | None = None
    ) -> Iterator[Update]:
        """Lazily, so that only the files in hand are in memory."""

        def is_wanted(path: bytes) -> bool:
            return path not in leaving_out and (only is None or path in only)

        found = self.found
        suspects = {path: info for path, info in found.suspects.items() if is_wanted(path)}
        if self.source.author_from_owner:
            suspects = dict(sorted(suspects.items(), key=lambda item: item[1].st_uid))
        yield from (self._update(link) for link in self._links if is_wanted(link.path))
        holds = Holds(
            self.source.layout,
            self.source.ignores,
            self.writers,
            self.view,
            found,
            self.work,
            branch_may_have_more=self.first_attachment or self.source.in_clone,
            patient=self.patient,
        )
        for read in holds.read(self._reader, suspects):
            self.files_read += 1
            if isinstance(read, Held):
                if read.reason is not None:
                    found.problems[read.path] = read.reason
                if read.reason is None or read.passing:
                    self.unsettled.add(read.path)
                if read.is_secret:
                    self._secrets.add(read.path)
                if read.passing:
                    self.waiting.add(read.path)
                if (seen := found.known.get(read.path)) and seen.stamp:
                    yield read.path, seen._replace(stamp=b""), None  # so that it stays a suspect
                continue
            if not read.stamp and not self.source.in_clone:
                self.unsettled.add(read.path)
            yield self._update(read, only_replaces=read.path in holds.exposed)

    def renamed(self, moves: Mapping[bytes, bytes]) -> dict[bytes, str]:
        """The files that are gone but live on in one of the updates so far, with its author."""
        authors = defaultdict(list)
        for oid, author in self._written.values():
            authors[oid].append(author)
        renamed = {}
        for path in sorted(self.found.gone):
            if written := self._written.get(rename_guesses.destination(path, moves)):
                renamed[path] = written[1]
            elif same_content := authors.get(self.found.known[path].oid):
                renamed[path] = same_content.pop()
        return renamed

    def postpone(self, lost: set[bytes], moves: Mapping[bytes, bytes]) -> None:
        """Hold the deletion of a file that lives on in a held one, so that the branch keeps one.

        A secret is no such heir: its hold may be for good, and removing another must never wait.
        """
        found = self.found
        held = (found.problems.keys() & found.suspects.keys()) - found.known.keys() - self._secrets
        oids = {path: found.known[path].oid for path in lost}
        self.postponed = rename_guesses.among(held, oids, moves, self._reader)
        if self.source.tracked_only:
            for path in lost & {*self.postponed, *self.view.dropped()}:
                del oids[path]
            untracked = self._untracked(rename_guesses.nearby(self.source.layout.root, oids, moves))
            self.postponed |= rename_guesses.among(
                untracked, oids, moves, self._reader, by_name=False
            )
        for path, heir in self.postponed.items():
            name = to_text(heir)
            if heir in held:
                remedy = "so its deletion waits for that file"
            elif self.source.in_clone:
                remedy = f"which is not tracked. `git add` {name}, or `git rm` the old name"
            else:
                remedy = "which is not tracked. Use --no-tracked-only, or --confirm-deletions"
            found.gone.remove(path)
            found.problems[path] = f"it seems to have become {name}, {remedy}"
            if heir in self.unsettled:
                self.unsettled.add(path)

    def deletions(
        self,
        paths: set[bytes],
        renamed: Mapping[bytes, str],
        obstacles: Mapping[bytes, set[bytes]],
    ) -> Iterator[Update]:
        """Each by the author of the file that follows from it, so that they share a commit."""
        authors = dict(renamed)
        for blocked in sorted(obstacles, key=self._author_of, reverse=True):  # the first one wins
            authors |= dict.fromkeys(obstacles[blocked], self._author_of(blocked))
        for path in sorted(paths):
            author, base = authors.get(path, self.source.author), self.found.known[path].oid
            edit = Edit(self.source.prefix + path, author, DELETED, ABSENT, base, FROM_FOLDER, b"")
            yield path, Seen(DELETED, ABSENT, b""), edit

    @cached_property
    def _settings(self) -> Mapping[str, str]:
        return self.source.repository.settings(self.work)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.source.repository, lambda: self._settings, self.work, self.view.has_crlf)

    def _untracked(self, paths: set[bytes]) -> set[bytes]:
        """Those that are left out for no other reason."""
        ignores, covers = self.source.ignores, self.source.layout.covers
        paths = {it for it in paths if covers(it) and not is_temporary(it) and not self.view.at(it)}
        paths -= self.found.suspects.keys()
        return paths - ignores.ignored(paths, self.work) - ignores.excluded(paths, self.work)

    def _author_of(self, path: bytes) -> str:
        if self.source.author_from_owner and (info := self.found.suspects.get(path)):
            return owner(info.st_uid)
        return self.source.author

    def _update(self, version: Version, *, only_replaces: bool = False) -> Update:
        path, mode, oid, flags, content, stamp = version
        author = self._author_of(path)
        seen = self.found.known.get(path)
        old_mode = seen.mode if seen and seen.mode in REGULAR else FILE
        if self.source.in_clone and mode in REGULAR and mode != old_mode:
            mode = mode if is_true(self._settings.get("core.filemode", "true")) else old_mode
        if self.source.in_clone and mode in REGULAR and seen and seen.mode == SYMLINK:
            mode = mode if is_true(self._settings.get("core.symlinks", "true")) else SYMLINK
        if seen is None:
            base = UNSEEN if self.first_attachment else ABSENT
            self.added.append(path)
            if self.view.was_untracked(path):
                self.notes[path] = _TRACKED_AGAIN
        elif (seen.mode, seen.oid) == (mode, oid):
            return path, Seen(mode, oid, stamp), None
        else:
            base = seen.oid
            flags |= KEEP_MODE if seen.mode == mode and mode in REGULAR else 0
        if self.found.gone and base != oid:
            self._written[path] = oid, author
        edit = Edit(
            self.source.prefix + path, author, mode, oid, base, flags | FROM_FOLDER, content
        )
        if only_replaces and not self.source.in_clone:  # a clone's commits are checked at the push
            edit = edit._replace(expect=Expectation.none_of([ABSENT]))
        return path, Seen(mode, oid, stamp), edit

    def _find_ignored_later(self, survey: Survey) -> None:
        found = self.found
        if self.was_full:
            self.source.ignores.reread_settings()
        has_new_rules = any(path.endswith(IGNORE_FILE) for path in found.suspects)
        survey.note_ignored_later(everything=has_new_rules)
        if not found.ignored:
            return
        if (on_branch := self.view.on_branch(found.ignored)) is not None:
            self.withdrawn = found.ignored - on_branch
            for path in self.withdrawn:
                found.suspects.pop(path, None)
            found.ignored = on_branch
        if unchanged := found.ignored - found.suspects.keys():
            others = f", like {counted(len(unchanged) - 1, 'other file')}" * (len(unchanged) > 1)
            self.notes[min(unchanged)] = (
                f"is ignored now{others}, so its changes are no longer published."
                " The branch still has it, until you delete it there or here"
            )

    def _note_what_is_left_out(self) -> None:
        found, layout = self.found, self.source.layout
        self.notes |= dict.fromkeys(found.state_dirs, "is a state directory, so it is left out")
        self.notes |= dict.fromkeys(
            found.side_files,
            "is a database's working file, so it is left out. The branch has an old one, which"
            " can damage the database in a checkout: delete it there",
        )
        for path, names in found.strays.items():
            self.notes[path] = (
                "is a submodule that is not checked out, so what is in it is left out:"
                f" {listed(list(map(to_text, names)))}"
            )
        for path in found.unfinished:  # one that is being written needs no word
            file = layout.root / os.fsdecode(path)
            if not (is_open_for_writing(file) or os.path.lexists(f"{file}.part")):
                self.notes[path] = (
                    "has the name of an unfinished download or copy, so it is left out;"
                    f" {allow_option(layout, path)} publishes it"
                )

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
            elif self._awaits_push(nested, head, seen):
                self.found.problems[path] = _UNPUSHED
            elif seen is None or seen.mode != SUBMODULE:
                self.notes[path] = "is a repository, so its commit is published and not its files"
                self._links.append(Version(path, SUBMODULE, head, 0, b"", b""))
            elif head == seen.oid:
                continue
            elif not self.source.in_clone or nested.is_ahead_of(seen.oid, self.work):
                self._links.append(Version(path, SUBMODULE, head, 0, b"", b""))
            else:  # publishing it would undo somebody's update
                self.notes[path] = "is behind its recorded commit; run `git submodule update`"
        if self.source.in_clone:
            for path in with_edits(self.source.repository, self.found.repositories, self.work):
                self.found.problems.setdefault(path, _EDITED)
        return broken

    def _awaits_push(self, nested: Nested, head: str, seen: Seen | None) -> bool:
        """A pointer to a commit that is only here would break every fresh clone."""
        is_new = self.source.in_clone and not (seen and seen.oid == head)
        return is_new and nested.is_unpushed(self.work)

    def _with_new_attributes(self) -> set[bytes]:
        """Directories whose files may now convert differently. A clone leaves that to Git."""
        if self.source.in_clone or (self.first_attachment and not self.found.known):
            return set()
        touched = (path.rpartition(b"/") for path in (*self.found.suspects, *self.found.gone))
        return {directory for directory, _, name in touched if name == ATTRIBUTES}
