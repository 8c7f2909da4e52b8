"""Creating, sweeping and replacing a mirror's directory while several threads work in it."""

import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from branchworker.admission import Cancellation
from branchworker.workers.repository import create_bare, scratch_beside, scratch_left_beside

REBUILD_INTERVAL = 15 * 60
"""Seconds between rebuilds, while the failure that caused the last one goes on."""

_LEFTOVERS = (
    "*.lock",
    "refs/**/*.lock",
    "objects/pack/tmp_*",
    "objects/pack/*.keep",
    "fast_import_crash_*",
)


class Upkeep:
    """Nothing is removed under a user: Git would write on into the new mirror, and damage it."""

    def __init__(self, git_dir: Path, cancel: Cancellation | None, *, owned: bool) -> None:
        """To the process that owns the state directory, every lock found here is a stale one."""
        self.fetching = threading.Lock()  # fetches share the list of shallow commits
        self._git_dir = git_dir
        self._cancel = cancel
        self._changed = threading.Condition()
        self._users = 0
        self._inherited = owned
        self._littered = False
        self._condemned = False
        self._rebuilt_at = 0.0
        self._uncured: set[int] = set()

    def prepare(self) -> None:
        with self._changed:
            if self._inherited:
                for path in (*scratch_left_beside(self._git_dir), *self._git_dir.glob("tmp_*")):
                    shutil.rmtree(path, ignore_errors=True)
                self._sweep()
                self._inherited = False
            if not self._git_dir.is_dir():
                self._git_dir.parent.mkdir(mode=0o700, exist_ok=True)
                create_bare(self._git_dir, self._cancel)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Never raises. What `discard`, `rebuild_for` and `littered` ask for follows the block."""
        with self._changed:
            self._changed.wait_for(lambda: not self._condemned)
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    self._tidy()

    def littered(self) -> None:
        """A command that fails may leave half a pack behind, on each retry of a long outage."""
        self._littered = True

    def discard(self) -> None:
        with self._changed:
            self._condemned = True

    def rebuild_for(self, branches: Collection[int], now: float) -> bool:
        """False if that was tried lately, and did not help."""
        with self._changed:
            if self._condemned or not self._uncured or now >= self._rebuilt_at + REBUILD_INTERVAL:
                self._condemned, self._rebuilt_at, self._uncured = True, now, set(branches)
            return self._condemned

    def published(self, branch: int) -> None:
        self._uncured.discard(branch)

    def _tidy(self) -> None:
        if self._condemned:
            with self.fetching, suppress(OSError), scratch_beside(self._git_dir) as trash:
                self._git_dir.rename(trash / "damaged")
            self._condemned = False
            self._changed.notify_all()
        elif self._littered and self.fetching.acquire(blocking=False):  # a report may be fetching
            self._littered = False
            with suppress(OSError):
                self._sweep()
            self.fetching.release()

    def _sweep(self) -> None:
        for leftover in [path for glob in _LEFTOVERS for path in self._git_dir.glob(glob)]:
            leftover.unlink(missing_ok=True)
