"""When to look at a path that an event has named. No I/O: every method is told the time."""

from collections.abc import Mapping
from typing import NamedTuple

from branchworker.events.paths import parents_of

EVERYTHING = b""
WRITER_PAUSE = 0.25  # a file that is still open is read once its writer has paused this long
NEW_FILE_PAUSE = 0.05  # many programs write a file only to rename it over another
# What is moved into a directory that has no watch yet is reported gone only half a second later.
NEW_DIRECTORY_PAUSE = 0.8
DELETION_PAUSE = 0.25  # so that `rm -r` is judged whole, and a save by replacement is no deletion
LONGEST_DELETION = 10.0
_MOST_TO_PAIR = 1000  # or each rename during a large deletion would look at all of it


class Batch(NamedTuple):
    paths: set[bytes]
    deletions_settled: bool = False
    deleting: bool = False  # other paths have vanished, and are yet to be looked at
    moves: Mapping[bytes, bytes] = {}  # by source


class _Wait(NamedTuple):
    due: float
    latest: float  # however long its writer goes on
    is_new: bool = False


class Hints:
    def __init__(self, longest_write: float) -> None:
        self._longest_write = longest_write
        self._waiting: dict[bytes, _Wait] = {}
        self._new_directories: dict[bytes, float] = {}
        self._sources: dict[bytes, bytes] = {}  # of moves, by destination
        self._vanished: set[bytes] = set()
        self._quiet_at = self._give_up_at = 0.0
        self._earliest: float | None = None

    def deadline(self) -> float | None:
        """It may be early, so that an event costs no search; `take` then gives nothing."""
        return self._earliest

    def created(self, path: bytes, now: float, *, is_directory: bool) -> None:
        if self._new_directories and not self._new_directories.keys().isdisjoint(parents_of(path)):
            return
        if is_directory:
            self._look_by(self._new_directories.setdefault(path, now + NEW_DIRECTORY_PAUSE))
        else:
            self._wait(path, now, WRITER_PAUSE, is_new=True)

    def writing(self, path: bytes, now: float) -> None:
        self._wait(path, now, WRITER_PAUSE, is_new=self._is_new(path))

    def finished(self, path: bytes, now: float) -> None:
        self._wait(path, now, NEW_FILE_PAUSE if self._is_new(path) else 0)

    def moved(self, source: bytes, destination: bytes, now: float) -> None:
        self._sources[destination] = self._sources.pop(source, source)
        self._wait(source, now, 0)
        self._wait(destination, now, 0)

    def vanished(self, path: bytes, now: float) -> None:
        if not self._vanished:
            self._give_up_at = now + LONGEST_DELETION
        self._vanished.add(path)
        self._quiet_at = min(now + DELETION_PAUSE, self._give_up_at)
        self._look_by(self._quiet_at)

    def again(self, path: bytes, at: float) -> None:
        self._look_by(self._waiting.setdefault(path, _Wait(at, at)).due)

    def forget(self, path: bytes) -> None:
        self._waiting.pop(path, None)

    def take(self, now: float) -> Batch:
        paths = {path for path, wait in self._waiting.items() if wait.due <= now}
        settled = bool(self._vanished) and now >= self._quiet_at
        directories = {path for path, due in self._new_directories.items() if settled or due <= now}
        for path in paths:
            del self._waiting[path]
        for path in directories:
            del self._new_directories[path]
        moves = {self._sources.pop(path): path for path in paths & self._sources.keys()}
        paths.update(directories, moves)
        if settled or ((moves or directories) and len(self._vanished) <= _MOST_TO_PAIR):
            paths |= self._vanished  # both ends of a rename belong in one look
        if settled:
            self._vanished = set()
        dues = [*(wait.due for wait in self._waiting.values()), *self._new_directories.values()]
        self._earliest = min([*dues, self._quiet_at] if self._vanished else dues, default=None)
        return Batch(paths, settled, bool(self._vanished), moves)

    def _is_new(self, path: bytes) -> bool:
        return path in self._waiting and self._waiting[path].is_new

    def _wait(self, path: bytes, now: float, pause: float, *, is_new: bool = False) -> None:
        earlier = self._waiting.get(path)
        latest = earlier.latest if earlier else now + self._longest_write
        self._waiting[path] = wait = _Wait(min(now + pause, latest), latest, is_new)
        self._look_by(wait.due)

    def _look_by(self, due: float) -> None:
        if self._earliest is None or due < self._earliest:
            self._earliest = due
