"""Replaces the files that lag behind HEAD. One that cannot be replaced holds up no other."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from branchworker.admission import Threads, WorkClass
from branchworker.clones.checkout import check_out, unconverted
from branchworker.clones.disk import Disk
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.staging_dir import Staging
from branchworker.clones.swap import NOTHING
from branchworker.events.edits import REGULAR, SUBMODULE
from branchworker.events.paths import ATTRIBUTES
from branchworker.folders import databases
from branchworker.folders.comparison import Source
from branchworker.folders.descriptors import DATABASE_MAGIC
from branchworker.folders.layout import is_temporary
from branchworker.folders.nested import Nested
from branchworker.workers.commits.tree import Entry

IN_USE = "a program has it open for writing, so it is updated once that closes it"
_IN_THE_WAY = "something that is in no commit stands in its way; move that"
_SIDE_FILE = "it is a database's working file, and would damage it here; delete it on the remote"
_MANY = 500
_MOVE_IT = "Move it away to get the remote's version"


def left_out(
    source: Source, paths: Collection[bytes], untracked: Collection[bytes], work: WorkClass
) -> dict[bytes, str]:
    """Those whose changes are never committed, each with the reason."""
    inside = set(filter(source.layout.covers, paths))
    untracked = inside.intersection(untracked)
    ignored = source.ignores.ignored(untracked, work).union(filter(is_temporary, untracked))
    return (
        dict.fromkeys(set(paths) - inside, "outside the watched folder")
        | dict.fromkeys(ignored, "ignored")
        | dict.fromkeys(source.ignores.excluded(inside, work), "excluded")
    )


@dataclass
class Delivery:
    """`behind` is what each file derives from, and `wanted` what HEAD has."""

    local: LocalBranch
    source: Source
    disk: Disk
    staging: Staging
    helper: Threads
    wanted: Mapping[bytes, Entry]
    work: WorkClass

    arrived: set[bytes] = field(default_factory=set)
    held: dict[bytes, str] = field(default_factory=dict)  # why, and the remedy

    def run(self, behind: Mapping[bytes, Entry]) -> None:
        """What has been replaced stays in the staging directory, for the caller to clear."""
        removals, writes = {}, {}
        for path, old in behind.items():
            wanted = self.wanted[path]
            if problem := self.local.clone.unfit(path):
                if wanted == NOTHING:
                    self.arrived.add(path)
                else:
                    self.held[path] = f"its path {problem}; rename it on the remote"
            elif self._is_side_file(path):
                if wanted == NOTHING:
                    self.arrived.add(path)
                else:
                    self.held[path] = _SIDE_FILE
            elif old.mode == SUBMODULE and not self._has_vacated(path):
                continue
            elif wanted == NOTHING or wanted.mode == SUBMODULE:
                removals[path] = NOTHING if old.mode == SUBMODULE else old
            else:
                writes[path] = NOTHING if old.mode == SUBMODULE else old
        # Removals make room, and where case is not told apart they remove the new name too.
        self._remove(self._stale(removals, dict.fromkeys(removals, NOTHING)))
        # Git goes by the attribute files on disk, so these come before what they govern.
        self._write({path: it for path, it in writes.items() if path.endswith(ATTRIBUTES)})
        self._write({path: it for path, it in writes.items() if not path.endswith(ATTRIBUTES)})
        for path in self.arrived:
            if self.wanted[path].mode == SUBMODULE:
                self.disk.make_directory(path)

    def _stale(self, old: Mapping[bytes, Entry], new: Mapping[bytes, Entry]) -> dict[bytes, Entry]:
        """The fingerprints of those that may be replaced.

        They are taken before the content is judged, so that a save in between fails the swap.
        """
        disk = self.disk
        prints, in_use = disk.examine(old)
        doubtful = {path: it for path, it in prints.items() if it != old[path]}
        edited = set()
        for path, stored in disk.as_stored(doubtful, self.work).items():
            # Git leaves a file that was committed with CRLF as it is, whatever `text=auto` says.
            versions = (stored, prints[path])
            if not any(disk.is_version(it, old[path]) for it in versions):
                edited.add(path)
            if any(disk.is_version(it, new[path]) for it in versions):
                self.arrived.add(path)
        edited -= self.arrived
        self.arrived.update(path for path, it in prints.items() if it == new[path])
        edited -= self._sort_out(edited, old, prints)
        self.held |= dict.fromkeys(in_use - edited - self.arrived, IN_USE)
        passed_over = edited | in_use | self.arrived
        return {path: prints[path] for path in sorted(old) if path not in passed_over}

    def _sort_out(
        self, edited: set[bytes], old: Mapping[bytes, Entry], prints: Mapping[bytes, Entry]
    ) -> set[bytes]:
        """An edit is committed and merged, or else held. Return those that were moved away."""
        untracked = [path for path in edited if old[path] == NOTHING]
        reasons = left_out(self.source, edited, untracked, self.work)
        for path in edited & self.local.frozen.keys():
            reasons[path] = f"marked {self.local.frozen[path]}"
        self.local.suggestions |= edited - reasons.keys()
        gone = {path for path in reasons if prints[path] == NOTHING}
        for path in reasons.keys() - gone:
            self.held[path] = f"it is {reasons[path]}, and has changes here. {_MOVE_IT}"
        return gone

    def _is_side_file(self, path: bytes) -> bool:
        """Its database may be yet to arrive."""
        if not path.endswith(databases.SIDE_FILES):
            return False
        if databases.is_side_file(self.disk.root + path):
            return True
        mode, oid = self.wanted.get(databases.database_of(path), NOTHING)
        with self.local.clone.objects() as objects:
            return mode in REGULAR and objects[oid].read_raw().startswith(DATABASE_MAGIC)

    def _has_vacated(self, path: bytes) -> bool:
        """A submodule's checkout is the user's to update or remove; an empty directory is not."""
        clone, wanted, directory = self.local.clone, self.wanted[path], self.disk.root + path
        if wanted.mode == SUBMODULE:
            nested = Nested(clone.work_tree, path, clone.cancel)
            if not os.path.lexists(nested.git_dir) or nested.head(self.work) == wanted.oid:
                self.arrived.add(path)
            else:
                self.held[path] = "it is a submodule, so run `git submodule update`"
            return False
        if self.disk.reachable([path]):
            with suppress(OSError):
                os.rmdir(directory)
            if os.path.lexists(directory):
                self.held[path] = "the remote removed this submodule, so remove its checkout"
        return path not in self.held

    def _remove(self, expected: Mapping[bytes, Entry]) -> None:
        if expected:
            self.staging.begin()
            self._swap(expected, {})
            for directory in sorted({path.rpartition(b"/")[0] for path in expected}, reverse=True):
                self.disk.prune(directory)

    def _write(self, old: Mapping[bytes, Entry]) -> None:
        if not old:
            return
        clone = self.local.clone

        def stage(paths: Collection[bytes]) -> dict[bytes, str]:
            return check_out(clone, self.staging, {it: self.wanted[it] for it in paths}, self.work)

        # Git can write many files while the old ones are read, though a few may go unused.
        early = self.helper.submit(stage, old) if len(old) > _MANY else None
        try:
            expected = self._stale(old, self.wanted)
        finally:
            failed = early.result() if early else {}
        if not expected:
            return
        for path, said in (failed if early else stage(expected)).items():
            if expected.pop(path, None):
                self.held[path] = f"its filter failed ({said}); it is tried again at the next pull"
        self._swap(expected, unconverted(clone, {path: self.wanted[path] for path in old}))

    def _swap(self, expected: Mapping[bytes, Entry], known: Mapping[bytes, Entry]) -> None:
        self.staging.plan(expected, known)
        self.local.check_unmoved()
        entered = None
        for path, old in expected.items():
            directory = path.rpartition(b"/")[0]
            try:
                if directory != entered:
                    entered = directory if self.disk.make_directory(directory) else None
                if entered is None or (old == NOTHING and not self.disk.make_way(path)):
                    self.held[path] = _IN_THE_WAY
                elif self.staging.replace(path):
                    self.arrived.add(path)
                else:
                    self.local.suggestions.add(path)
                    self.held[path] = IN_USE  # or it was a moment ago
            except OSError as error:
                self.held[path] = f"{error.strerror or error}; it is tried again at the next pull"
