"""When to look at a path that an event has named. No I/O: every method is told the time."""

from typing import NamedTuple

WRITER_PAUSE = 0.25  # a file that is still open is read once its writer has paused this long
DELETION_PAUSE = 0.25  # so that `rm -r` is judged whole, and a save by replacement is no deletion
LONGEST_DELETION = 10.0


class Batch(NamedTuple):
    paths: set[bytes]
    deletions_settled: bool


class Hints:
    def __init__(self, longest_write: float) -> None:
        self._longest_write = longest_write
        self._ready: set[bytes] = set()
        self._writing: dict[bytes, tuple[float, float]] = {}  # due, and due at the latest
        self._vanished: set[bytes] = set()
        self._quiet_at = self._give_up_at = 0.0

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    @property
    def is_empty(self) -> bool:
        return not (self._ready or self._writing or self._vanished)

    def finished(self, path: bytes) -> None:
        self._writing.pop(path, None)
        self._ready.add(path)

    def writing(self, path: bytes, now: float) -> None:
        self._ready.discard(path)
        _, latest = self._writing.get(path) or (0, now + self._longest_write)
        self._writing[path] = (min(now + WRITER_PAUSE, latest), latest)

    def again(self, path: bytes, at: float) -> None:
        if path not in self._ready:
            self._writing.setdefault(path, (at, at))

    def vanished(self, path: bytes, now: float) -> None:
        if not self._vanished:
            self._give_up_at = now + LONGEST_DELETION
        self._vanished.add(path)
        self._quiet_at = min(now + DELETION_PAUSE, self._give_up_at)

    def deadline(self) -> float | None:
        if self._ready:
            return 0.0
        deadlines = [due for due, _ in self._writing.values()]
        return min([*deadlines, self._quiet_at] if self._vanished else deadlines, default=None)

    def take(self, now: float) -> Batch:
        paths, self._ready = self._ready, set()
        for path in [path for path, (due, _) in self._writing.items() if due <= now]:
            del self._writing[path]
            paths.add(path)
        settled = bool(self._vanished) and now >= self._quiet_at
        if settled:
            paths |= self._vanished
            self._vanished = set()
        return Batch(paths, settled)
