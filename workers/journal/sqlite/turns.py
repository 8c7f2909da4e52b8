"""Members write one at a time. Unlike SQLite's lock, this one wakes the next in line at once."""

import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from branchworker.workers.locks import FileLock

_RECORD = struct.Struct("<Qqq")


class LastTurn(NamedTuple):
    """Who wrote last, and how they left the journal's files."""

    member: int
    journal_mtime: int
    log_size: int


class Turns:
    def __init__(self, state_dir: Path) -> None:
        self._lock = FileLock(state_dir / "turn")
        self._last: LastTurn | None = None

    def __enter__(self) -> LastTurn | None:
        self._lock.take()
        record = os.pread(self._lock.descriptor, _RECORD.size, 0)
        self._last = LastTurn(*_RECORD.unpack(record)) if len(record) == _RECORD.size else None
        return self._last

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def note(self, turn: LastTurn) -> None:
        if turn != self._last:
            with suppress(OSError):  # the next member then checks the journal for itself
                os.pwrite(self._lock.descriptor, _RECORD.pack(*turn), 0)

    def close(self) -> None:
        self._lock.close()
