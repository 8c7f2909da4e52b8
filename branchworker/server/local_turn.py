"""Processes that start together take turns with the files of their state directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from branchworker.events.errors import StateError
from branchworker.workers.locks import FileLock


@contextmanager
def local_turn(state_dir: Path) -> Iterator[None]:
    try:
        turn = FileLock(path := state_dir / "targets.lock")
    except OSError as error:
        raise StateError(f"cannot use {path}: {error.strerror}") from None
    with turn:
        turn.take()
        yield
