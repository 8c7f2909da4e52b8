"""Creating, sweeping and replacing a mirror's directory while several threads work in it.

A mirror's path is a link to its present *generation*. Each user keeps the generation that it began
with, so a new one starts at once, and the old one goes when its last user leaves.
"""

import os
import shutil
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from branchworker.admission import Cancellation
from branchworker.workers.publishing.fetching import merge_shallow
from branchworker.workers.repository import READ_ERRORS, Repository, create_bare

REBUILD_INTERVAL = 15 * 60
"""Seconds between rebuilds, while the failure that caused the last one goes on."""

_LEFTOVERS = ("*.lock", "objects/pack/tmp_*", "objects/pack/*.keep", "fast_import_crash_*")


def retire(link: Path) -> None:
    """Give up a mirror that nobody is using. `remove_outdated` does the rest."""
    if link.is_symlink():
        link.unlink()
    elif link.exists():
        link.rename(_new_generation(link))


def remove_outdated(mirrors: Path) -> None:
    """Generations that were replaced or never finished. Only while nobody is using any."""
    present = {os.readlink(link) for link in mirrors.glob("*.git") if link.is_symlink()}
    for generation in mirrors.glob("*.git.*"):
        if generation.name not in present:
            shutil.rmtree(generation, ignore_errors=True)


class Upkeep:
    """Nothing is removed under a user: Git would write on into what is left, and damage it."""

    def __init__(self, link: Path, cancel: Cancellation | None, *, owned: bool) -> None:
        """To the process that owns the state directory, every lock found here is a stale one."""
        self._link = link
        self._cancel = cancel
        self._lock = threading.Lock()
        self._creating = threading.Lock()
        self._users: Counter[Path] = Counter()
        self._next = _new_generation(link)
        self._owned = self._inherited = owned
        self._littered = False
        self._rebuilt_at = 0.0
        self._uncured: set[int] = set()

    def prepare(self, git_dir: Path) -> None:
        """Create a generation that is in use, unless it exists."""
        with self._creating:
            if not git_dir.is_dir():
                for directory in (git_dir.parent.parent, git_dir.parent):
                    directory.mkdir(mode=0o700, exist_ok=True)
                create_bare(git_dir, self._cancel)
        with self._lock:
            if git_dir == self._next and not self._link.is_symlink():
                with suppress(FileExistsError):
                    self._link.symlink_to(git_dir.name)

    @contextmanager
    def in_use(self) -> Iterator[Path]:
        """The present generation, which stays until the block ends. Never waits or raises."""
        with self._lock:
            if self._inherited:
                self._inherited = False
                with suppress(*READ_ERRORS):
                    self._take_over()
            git_dir = self.present()
            self._users[git_dir] += 1
        try:
            yield git_dir
        finally:
            self._leave(git_dir)

    def present(self) -> Path:
        try:
            return self._link.with_name(os.readlink(self._link))
        except (OSError, ValueError):
            return self._link if self._link.is_dir() else self._next

    def littered(self) -> None:
        """A command that fails may leave half a pack behind, on each retry of a long outage."""
        self._littered = True

    def discard(self, git_dir: Path) -> None:
        """Give up a generation that is in use. Whoever comes next starts a new one."""
        with self._lock:
            self._discard(git_dir)

    def rebuild_for(self, git_dir: Path, branches: Collection[int], now: float) -> bool:
        """False if that was tried lately, and did not help."""
        with self._lock:
            if git_dir != self.present():
                self._uncured.update(branches)
            elif not self._uncured or now >= self._rebuilt_at + REBUILD_INTERVAL:
                self._rebuilt_at, self._uncured = now, set(branches)
                self._discard(git_dir)
            return git_dir != self.present()

    def published(self, branch: int) -> None:
        self._uncured.discard(branch)

    def _discard(self, git_dir: Path) -> None:
        if git_dir == self.present():
            self._next = _new_generation(self._link)
            with suppress(OSError):
                self._link.unlink()

    def _leave(self, git_dir: Path) -> None:
        with self._lock:
            self._users[git_dir] -= 1
            if self._users[git_dir]:
                return
            del self._users[git_dir]
            outdated = git_dir != self.present()
            if self._littered and not outdated:
                self._littered = False
                with suppress(OSError):
                    _sweep(git_dir)
        if outdated and self._owned:
            shutil.rmtree(git_dir, ignore_errors=True)

    def _take_over(self) -> None:
        if self.present() == self._link:  # a plain directory, as 0.1.0 or a copy leaves it
            self._link.rename(self._next)
            self._link.symlink_to(self._next.name)
        git_dir = self.present()
        _sweep(git_dir)
        if unfinished := list(git_dir.glob("tmp_*")):
            merge_shallow(Repository(git_dir, None))
            for path in unfinished:
                shutil.rmtree(path, ignore_errors=True)


def _new_generation(link: Path) -> Path:
    return link.with_name(f"{link.name}.{os.urandom(4).hex()}")


def _sweep(git_dir: Path) -> None:
    for leftover in [path for glob in _LEFTOVERS for path in git_dir.glob(glob)]:
        leftover.unlink(missing_ok=True)
