"""Members write one at a time. Unlike SQLite's lock, this one wakes the next in line at once."""

import os
import struct
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from branchworker.admission import Threads
from branchworker.events.errors import StateError
from branchworker.workers.locks import FileLock

_RECORD = struct.Struct("<Qqq")
_PAUSES = [50e-6 * 1.3**n for n in range(12)]
PATIENCE = 30.0


class NoTurn(StateError):
    pass


class LastTurn(NamedTuple):
    """Who wrote last, and how they left the journal's files."""

    member: int
    journal_mtime: int
    log_size: int


class Turns:
    def __init__(self, state_dir: Path) -> None:
        self._lock = FileLock(state_dir / "turn")
        self._last: LastTurn | None = None
        self._state_dir = state_dir
        self._waiter = Threads(1, "branchworker-turn")  # since the lock's own wait has no end
        self._given_up: Future[bool] | None = None

    def __enter__(self) -> LastTurn | None:
        if self._given_up is not None or not self._take_soon():
            self._wait()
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
        if (waiting := self._given_up) is None:
            self._waiter.close()
            self._lock.close()
        else:
            waiting.add_done_callback(lambda _: self._lock.close())

    def _take_soon(self) -> bool:
        """Most turns end before a thread could start to wait for them."""
        for pause in _PAUSES:
            if self._lock.take(wait=False):
                return True
            time.sleep(pause)
        return False

    def _wait(self) -> None:
        """After one wait in vain, each call fails at once until that wait has ended."""

        def pass_on(_: Future[bool]) -> None:
            self._lock.release()
            self._given_up = None

        if self._given_up is None:
            taken = self._waiter.submit(self._lock.take)
            with suppress(TimeoutError):
                taken.result(PATIENCE)
                return
            self._given_up = taken
            taken.add_done_callback(pass_on)
        raise NoTurn(
            f"another process has been in the middle of a write to {self._state_dir} for"
            f" {PATIENCE:g} s; if it was stopped, as by Ctrl-Z, let it go on or kill it"
        )
