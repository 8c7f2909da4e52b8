"""Creating, sweeping and replacing a mirror's directory while threads and processes work in it.

A mirror's path is a link to its present *generation*. Each use holds a shared lock on the
generation that it began with, so a new one starts at once, and the old one goes when its last user
leaves. Whatever removes files takes that lock alone, or does nothing: Git would write on into what
is left, and damage it.
"""

import os
import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from branchworker.admission import Cancellation
from branchworker.workers.locks import FileLock
from branchworker.workers.publishing.fetching import merge_shallow
from branchworker.workers.repository import READ_ERRORS, Repository, init_bare

REBUILD_INTERVAL = 15 * 60
"""Seconds between rebuilds, while the failure that caused the last one goes on."""

_LEFTOVERS = ("*.lock", "tmp_*", "fast_import_crash_*", "objects/pack/tmp_*", "objects/pack/*.keep")


def retire(link: Path) -> None:
    """Give up a mirror. Its users go on; the last of them removes it, or `remove_outdated` does."""
    _make_generation(link)
    link.unlink(missing_ok=True)


def remove_outdated(mirrors: Path) -> bool:
    """Generations that were replaced or never finished. False if one is still in use."""
    removed = [_remove_if_outdated(it) for it in mirrors.glob("*.git.*")]
    return all(removed)


class Generations:
    def __init__(self, link: Path, cancel: Cancellation | None) -> None:
        self._link = link
        self._cancel = cancel
        self._creating = threading.Lock()  # or each thread would start a Git of its own for it
        self._rebuilt_at = 0.0
        self._uncured: set[int] = set()

    def present(self) -> Path:
        return _present(self._link)

    def use(self, held: ExitStack) -> Path:
        """The present generation, which stays as long as `held`. It may have yet to be created."""
        while True:
            git_dir = self.present()
            if git_dir == self._link:
                _make_generation(git_dir)
            with suppress(OSError):  # whatever is then done with it meets that again
                _hold(git_dir, held)
            if git_dir == self.present():
                return git_dir

    def create(self, held: ExitStack) -> Path:
        """Like `use`, but it exists. Only a whole one gets the link, and the first one wins."""
        with self._creating:
            while not (git_dir := self.use(held)).is_dir():
                if os.path.lexists(self._link) and git_dir == self.present():  # it leads nowhere
                    self._link.unlink(missing_ok=True)
                new = _new_generation(self._link)
                for directory in (new.parent.parent, new.parent, new):
                    directory.mkdir(mode=0o700, exist_ok=True)
                with suppress(FileNotFoundError):
                    _hold(new, held)
                if new.is_dir():  # or it was taken for a leftover just before
                    init_bare(new, self._cancel)
                    with suppress(FileExistsError):
                        self._link.symlink_to(new.name)
            return git_dir

    def sweep(self) -> None:
        """What a failed command or a killed process has left, unless it may be a user's."""
        git_dir = self.present()
        with suppress(*READ_ERRORS):
            if not _leftovers(git_dir):
                return
            with _alone(git_dir) as is_alone:
                if is_alone:
                    with suppress(*READ_ERRORS):
                        merge_shallow(Repository(git_dir, None))
                    for path in _leftovers(git_dir):
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
            _remove_if_outdated(git_dir)  # its last user may have found us in the way

    def discard(self, git_dir: Path) -> None:
        """Give up a generation that is in use. Whoever comes next starts a new one."""
        if git_dir == self.present():
            with suppress(OSError):
                retire(self._link)

    def rebuild_for(self, git_dir: Path, branches: Collection[int], now: float) -> bool:
        """False if that was tried lately, and did not help."""
        if git_dir != self.present():
            self._uncured.update(branches)
        elif not self._uncured or now >= self._rebuilt_at + REBUILD_INTERVAL:
            self.discard(git_dir)
            self._rebuilt_at, self._uncured = now, set(branches)
        return git_dir != self.present()

    def published(self, branch: int) -> None:
        self._uncured.discard(branch)


def _present(link: Path) -> Path:
    try:
        return link.with_name(os.readlink(link))
    except (OSError, ValueError):
        is_plain = os.path.isdir(link) and not os.path.islink(link)
        return link if is_plain else link.with_name(f"{link.name}.none")


def _new_generation(link: Path) -> Path:
    return link.with_name(f"{link.name}.{os.urandom(4).hex()}")


def _make_generation(link: Path) -> None:
    """Of a plain directory, as 0.1.0 or a copy leaves it."""
    if _present(link) == link:
        with suppress(OSError), _alone(link) as is_alone:
            if is_alone and not link.is_symlink():
                link.symlink_to(link.rename(_new_generation(link)).name)


def _hold(generation: Path, held: ExitStack) -> None:
    lock = FileLock(generation, os.O_RDONLY)
    held.callback(_remove_if_outdated, generation)
    held.enter_context(lock).take(shared=True)


@contextmanager
def _alone(generation: Path) -> Iterator[bool]:
    with FileLock(generation, os.O_RDONLY) as lock:
        yield lock.take(wait=False)


def _remove_if_outdated(generation: Path) -> bool:
    """False if it is outdated, and stays."""
    link = generation.with_name(f"{generation.name.partition('.')[0]}.git")
    if generation in (_present(link), link):
        return True
    with suppress(OSError), _alone(generation) as is_alone:
        if is_alone and generation != _present(link):  # a new one is held until it has the link
            shutil.rmtree(generation, ignore_errors=True)
    return generation == _present(link) or not os.path.lexists(generation)


def _leftovers(git_dir: Path) -> list[Path]:
    return [path for glob in _LEFTOVERS for path in git_dir.glob(glob)]
