"""A clone's files and directories as they are on disk. No symbolic link is ever followed."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from branchworker.admission import WorkClass
from branchworker.clones import swap
from branchworker.clones.clone import Clone
from branchworker.clones.swap import A_DIRECTORY, NOTHING, UNKNOWN
from branchworker.events.edits import REGULAR, SYMLINK
from branchworker.events.paths import parents_of
from branchworker.folders.databases import has_live_side_file
from branchworker.folders.file_reader import Reader, Version
from branchworker.folders.survey import is_directory
from branchworker.workers.commits.tree import Entry
from branchworker.workers.repository import is_true


class Disk:
    def __init__(self, clone: Clone, watched: Path) -> None:
        self.root = os.fsencode(clone.work_tree) + b"/"
        self._clone = clone
        self._watched = os.fsencode(watched) + b"/"

    def reachable(self, paths: Iterable[bytes]) -> list[bytes]:
        """Those that lie in real directories. A link could lead out of the clone."""
        known = {b"": True}

        def is_real(directory: bytes) -> bool:
            if directory not in known:
                above = is_real(directory.rpartition(b"/")[0])
                known[directory] = above and is_directory(self.root + directory)
            return known[directory]

        unfit = self._clone.unfit
        return [path for path in paths if not unfit(path) and is_real(path.rpartition(b"/")[0])]

    def examine(self, paths: Collection[bytes]) -> tuple[dict[bytes, Entry], set[bytes]]:
        """Each path's fingerprint, and the files that are in use. A directory is none."""
        prints, in_use = dict.fromkeys(paths, NOTHING), set()
        for path in self.reachable(paths):
            found, is_open = swap.examine(self.root + path)
            if found != A_DIRECTORY:
                prints[path] = found
            if is_open or has_live_side_file(self.root + path):
                in_use.add(path)
        return prints, in_use

    def as_stored(self, prints: Mapping[bytes, Entry], work: WorkClass) -> dict[bytes, Entry]:
        """What Git would store for each, after line endings and clean filters."""
        found, files = dict(prints), {}
        for path in (path for path, entry in prints.items() if entry.mode in REGULAR):
            with suppress(OSError):
                files[path] = os.lstat(self.root + path)
        for read in Reader(self._clone, self._clone.config, work).read(files):
            found[read.path] = Entry(read.mode, read.oid) if isinstance(read, Version) else UNKNOWN
        return found

    def is_version(self, found: Entry, entry: Entry) -> bool:
        if found.oid != entry.oid:
            return False
        if found.mode == entry.mode or SYMLINK in (found.mode, entry.mode):
            return True
        return not is_true(self._clone.config().get("core.filemode", "true"))

    def make_directory(self, path: bytes) -> bool:
        """With its parents. False if something else is in the place of one."""
        for step in (*parents_of(path), path) if path else ():
            if not is_directory(self.root + step):
                with suppress(FileExistsError):
                    os.mkdir(self.root + step)
                if not is_directory(self.root + step):
                    return False
        return True

    def make_way(self, path: bytes) -> bool:
        """For a file. Only empty directories give way."""
        directories = [self.root + path] if is_directory(self.root + path) else []
        for directory in directories:  # os.walk recurses
            with os.scandir(directory) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        return False
                    directories.append(entry.path)
        for directory in reversed(directories):
            os.rmdir(directory)
        return True

    def prune(self, directory: bytes) -> None:
        """Remove it and its parents, as far as they are empty."""
        with suppress(OSError):
            for step in (directory, *reversed(parents_of(directory))):
                if step and not self._watched.startswith(self.root + step + b"/"):
                    os.rmdir(self.root + step)
