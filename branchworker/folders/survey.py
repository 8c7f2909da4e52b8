"""Finds which files may differ from the baseline, without reading any of them."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field

from branchworker.admission import GitError, WorkClass
from branchworker.events.edits import SUBMODULE
from branchworker.events.paths import parents_of, path_problem, size_problem
from branchworker.folders import databases
from branchworker.folders.baselines import NotNow, View
from branchworker.folders.file_reader import stamp_of
from branchworker.folders.ignores import IGNORE_FILE, Ignores
from branchworker.folders.layout import Layout, is_temporary, within
from branchworker.folders.unfinished import has_passing_name
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.homes import FILE_NAME as MARK_NAME
from branchworker.workers.journal.homes import is_mark
from branchworker.workers.journal.sqlite.file import FILE_NAME

_JOURNAL = os.fsencode(FILE_NAME)
_MARK = os.fsencode(MARK_NAME)
_NOTHING_TRACKED = (
    "Git's index was emptied, and only tracked files go out. Changes wait for the next scan after"
    " it is filled again"
)


@dataclass(slots=True)
class Findings:
    scopes: list[bytes] = field(default_factory=list)
    known: dict[bytes, Seen] = field(default_factory=dict)
    suspects: dict[bytes, os.stat_result] = field(default_factory=dict)
    repositories: set[bytes] = field(default_factory=set)  # directories that hold a `.git`
    gone: set[bytes] = field(default_factory=set)
    missing: int = 0  # those that are gone, and those that would be if they were not excluded
    problems: dict[bytes, str] = field(default_factory=dict)
    state_dirs: set[bytes] = field(default_factory=set)  # of other runs; ours is private
    ignored: set[bytes] = field(default_factory=set)  # since a plain folder published them
    side_files: set[bytes] = field(default_factory=set)  # of databases, that the branch has
    unfinished: set[bytes] = field(default_factory=set)  # left out for their names
    strays: dict[bytes, list[bytes]] = field(default_factory=dict)  # in submodules not checked out
    branch_is_unknown: bool = False  # so it is not known which files are tracked


class Survey:
    """Walks one level at a time, so that Git is asked in batches and ignored trees stay shut."""

    def __init__(
        self,
        layout: Layout,
        ignores: Ignores,
        view: View,
        prefix: bytes,
        work: WorkClass,
        *,
        in_clone: bool,
        tracked_only: bool,
        longest_path: int,
    ) -> None:
        self._longest_path = longest_path
        self._in_clone = in_clone
        self._tracked_only = tracked_only
        self._layout = layout
        self._root = os.fsencode(layout.root).rstrip(b"/") + b"/"
        self._ignores = ignores
        self._view = view
        self._prefix = prefix
        self._work = work
        self._found = Findings()
        self._unvisited: set[bytes] = set()
        self._tracked_directories: set[bytes] = set()
        self._walkable: dict[bytes, bool] = {}
        self._reachable: dict[bytes, bool] = {b"": True}
        self._plain_directories: set[bytes] = set()
        self._wanted: set[bytes] = set()
        self._distrust_stamps = False
        self._databases: set[bytes] = set()  # that have a side file

    def run(
        self,
        paths: Iterable[bytes],
        *,
        wanted: Iterable[bytes] = (),
        plain_directories: Iterable[bytes] = (),
        distrust_stamps: bool = False,
    ) -> Findings:
        """`wanted` paths are not ignored; the `.git` in `plain_directories` is no repository."""
        found = self._found
        self._wanted = set(wanted) - self._view.dropped()
        self._plain_directories = set(plain_directories)
        self._distrust_stamps = distrust_stamps
        found.scopes = self._scopes(paths)
        for scope in found.scopes:
            if scope and (seen := self._view.at(scope)):
                found.known[scope] = seen
            found.known |= self._view.below(scope)
        self._unvisited = set(found.known)
        for directory in {path.rpartition(b"/")[0] for path in found.known}:
            self._tracked_directories.update((directory, *parents_of(directory)))
        level = [entry for scope in found.scopes for entry in self._stat(scope)]
        while level:
            level = [entry for directory in self._sort(level) for entry in self._list(directory)]
        self._look_for_unvisited()
        self._suspect_databases()
        self._let_go()
        found.missing = len(found.gone)
        self._leave_out_excluded()
        self._leave_out_unfinished()
        return found

    def note_ignored_later(self, *, everything: bool) -> None:
        """Of the files that a plain folder has published: all, or only those that may differ."""
        found = self._found
        present = found.known.keys() - found.gone if everything else found.suspects
        paths = [it for it in present if it in found.known and it != self._layout.scope]
        if paths and self._ignores.may_be_ignored(paths, self._work):
            # An excluded file is never gone, so it may lie beyond a link, where Git will not look.
            found.ignored = self._ignored(list(filter(self._is_reachable, paths)))
            found.ignored -= self._ignores.excluded(found.ignored, self._work)

    def _scopes(self, paths: Iterable[bytes]) -> list[bytes]:
        """Widen each hint to what it may affect, and drop those that another one covers."""
        layout = self._layout
        widened = set()
        paths = list(paths)
        paths += [databases.database_of(it) for it in paths if self._is_side_file(it)]
        for path in paths:
            directory, _, name = path.rpartition(b"/")
            path = directory if name == IGNORE_FILE else path
            path = layout.scope if within(layout.scope, path) else path
            if layout.covers(path):
                above = (it for it in parents_of(path) if within(it, layout.scope))
                widened.add(next((it for it in above if not self._is_walkable(it)), path))
        if b"" in widened:
            return [b""]
        return [path for path in widened if widened.isdisjoint(parents_of(path))]

    def _is_walkable(self, directory: bytes) -> bool:
        if directory not in self._walkable:
            self._walkable[directory] = (
                is_directory(self._root + directory)
                and self._view.at(directory) is None
                and not os.path.lexists(self._root + directory + b"/.git")
                and not self._is_state_dir(directory)
            )
        return self._walkable[directory]

    def _stat(self, path: bytes) -> list[tuple[bytes, os.stat_result]]:
        try:
            return [(path, os.lstat(self._root + path))]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self._unreadable(path, error)
            return []

    def _list(self, directory: bytes) -> list[tuple[bytes, os.stat_result]]:
        prefix = directory + b"/" if directory else b""
        entries = []
        if problem := size_problem(self._prefix + prefix):
            self._found.problems[directory] = f"its path {problem}"
            return []
        try:
            # In order, which fills the journal's indexes twice as fast.
            names = sorted(os.listdir(self._root + directory))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self._unreadable(directory, error)
            return []
        if directory and (_JOURNAL in names or _MARK in names) and self._is_state_dir(directory):
            self._found.state_dirs.add(directory)
            return []
        if b".git" in names:
            names.remove(b".git")
            if directory and self._is_repository(directory):
                if problem := self._problem(directory + b"/-"):
                    self._found.problems[directory] = f"its path {problem}"
                else:
                    self._found.repositories.add(directory)
                self._unvisited.discard(directory)
                return []
        elif self._is_vacant_submodule(directory, names):
            self._unvisited.discard(directory)
            if names:
                self._found.strays[directory] = names
            return []
        for name in names:
            entries += self._stat(prefix + name)
        return entries

    def _is_vacant_submodule(self, directory: bytes, names: list[bytes]) -> bool:
        """It is not checked out. In a clone, as in Git, only `git rm` makes it a directory."""
        seen = self._found.known.get(directory)
        if seen is None or seen.mode != SUBMODULE:
            return False
        return not names or (self._in_clone and directory not in self._view.dropped())

    def _is_repository(self, directory: bytes) -> bool:
        """Like Git, keep publishing a directory's files if it became a repository later."""
        return (
            directory not in self._plain_directories and directory not in self._tracked_directories
        )

    def _is_state_dir(self, directory: bytes) -> bool:
        """It may hold tokens, and the content of other folders."""
        inside = self._root + directory + b"/"
        has_journal = all(os.path.lexists(inside + it) for it in (_JOURNAL, b"lock"))
        return has_journal or is_mark(inside + _MARK)

    def _sort(self, level: list[tuple[bytes, os.stat_result]]) -> list[bytes]:
        """Note the files of one level, and return the directories to enter."""
        known, private = self._found.known, self._layout.private
        directories, new_files = [], {}
        for path, info in level:
            if path in private:
                continue
            if stat.S_ISDIR(info.st_mode):
                directories.append(path)
            elif self._is_side_file(path):
                self._databases.add(databases.database_of(path))
                if path in known:
                    self._unvisited.discard(path)
                    self._found.side_files.add(path)
            elif path in known:
                self._unvisited.discard(path)
                self._compare(path, info)
            elif path == self._layout.scope:  # a single file was asked for by name
                self._add(path, info)
            elif not is_temporary(path):
                new_files[path] = info
        new_directories = [it for it in directories if it and it not in self._tracked_directories]
        untracked = [it for it in (*new_files, *new_directories) if it not in known]
        left_out = self._not_tracked(untracked) if self._tracked_only else set()
        left_out |= self._ignored([it for it in untracked if it not in left_out]) - self._wanted
        left_out |= self._ignores.excluded(new_directories, self._work, directories=True)
        for path, info in new_files.items():
            if path not in left_out:
                self._add(path, info)
        return [directory for directory in directories if directory not in left_out]

    def _is_side_file(self, path: bytes) -> bool:
        return path.endswith(databases.SIDE_FILES) and databases.is_side_file(self._root + path)

    def _not_tracked(self, paths: list[bytes]) -> set[bytes]:
        if not (asked := set(paths) - {self._layout.scope}):
            return set()
        on_branch = self._view.on_branch(asked)
        self._found.branch_is_unknown |= on_branch is None
        tracked = (on_branch or set()) - self._view.dropped()
        return asked - tracked - self._view.staged(self._work)

    def _ignored(self, paths: list[bytes]) -> set[bytes]:
        try:
            return self._ignores.ignored(paths, self._work)
        except GitError as error:
            if "beyond a symbolic link" in error.detail:
                raise NotNow("a directory became a link while it was read", passing=True) from None
            raise

    def _add(self, path: bytes, info: os.stat_result) -> None:
        if problem := self._problem(path, symlink=stat.S_ISLNK(info.st_mode)):
            self._found.problems[path] = f"its path {problem}"
        else:
            self._found.suspects[path] = info

    def _problem(self, path: bytes, *, symlink: bool = False) -> str | None:
        if len(whole := self._prefix + path) > self._longest_path:
            return f"is longer than {self._longest_path:,} bytes"
        return path_problem(whole, symlink=symlink)

    def _compare(self, path: bytes, info: os.stat_result) -> None:
        if self._distrust_stamps or self._found.known[path].stamp != stamp_of(info):
            self._add(path, info)

    def _look_for_unvisited(self) -> None:
        """Tracked files that the walk did not meet are gone, or in a directory it left shut."""
        found = self._found
        for path in self._unvisited:
            if found.problems and not found.problems.keys().isdisjoint((b"", *parents_of(path))):
                continue
            entries = self._stat(path) if self._is_reachable(path) else []
            if entries and not stat.S_ISDIR(entries[0][1].st_mode):
                self._compare(*entries[0])
            elif path not in found.problems:
                found.gone.add(path)

    def _is_reachable(self, path: bytes) -> bool:
        parent = path.rpartition(b"/")[0]
        if parent not in self._reachable:
            self._reachable[parent] = all(is_directory(self._root + it) for it in parents_of(path))
        return self._reachable[parent]

    def _suspect_databases(self) -> None:
        """One whose own file is unchanged may have new rows in its log."""
        for path in self._databases & self._found.known.keys() - self._found.gone:
            if databases.is_incomplete(self._root + path):
                for entry in self._stat(path):
                    self._add(*entry)

    def _leave_out_unfinished(self) -> None:
        found = self._found
        named = {
            path
            for path, info in found.suspects.items()
            if path not in found.known and has_passing_name(self._root + path, info)
        } - {self._layout.scope}
        found.unfinished = named - self._ignores.allowed(named, self._work)
        for path in found.unfinished:
            del found.suspects[path]

    def _let_go(self) -> None:
        """A dropped file that would not go out as a new one leaves the branch, but not the disk."""
        found = self._found
        dropped = [it for it in self._view.dropped() if it in found.known and it not in found.gone]
        if dropped and self._tracked_only and self._is_all_dropped():
            raise NotNow(_NOTHING_TRACKED)
        for path in dropped if self._tracked_only else self._ignored(dropped):
            found.gone.add(path)
            found.suspects.pop(path, None)
            found.problems.pop(path, None)
            found.repositories.discard(path)

    def _is_all_dropped(self) -> bool:
        """As between `git rm -r --cached .` and `git add .`."""
        view = self._view
        count = sum(self._layout.covers(it) and bool(view.at(it)) for it in view.dropped())
        return count > 1 and not view.has_more_than(count)

    def _leave_out_excluded(self) -> None:
        found = self._found
        paths = {*found.suspects, *found.gone, *found.repositories, *found.problems} - {b""}
        left_out = self._ignores.excluded(paths, self._work)
        left_out.update(filter(self._view.is_frozen, paths & found.known.keys()))
        if self._layout.private:
            left_out.update(path for path in paths if not self._layout.covers(path))
        found.gone -= left_out
        found.repositories -= left_out
        for path in left_out:
            found.suspects.pop(path, None)
            found.problems.pop(path, None)

    def _unreadable(self, path: bytes, error: OSError) -> None:
        self._found.problems[path] = f"it cannot be read: {error.strerror}"


def is_directory(path: bytes) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False
