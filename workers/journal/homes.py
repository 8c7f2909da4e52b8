"""The mark of a state directory whose journal is in PostgreSQL. It holds the directory's name.

Without it, a start that forgot `database` would open a second journal, and publish from both.
"""

import os
import re
from pathlib import Path

from branchworker.events.errors import StateError
from branchworker.workers.locks import FileLock

FILE_NAME = "replica"
MOVING = "moving"
"""A note that is there while it is not known which engine has the journal."""


def new_name() -> str:
    return os.urandom(8).hex()


def name_of(state_dir: Path) -> str | None:
    mark = state_dir / FILE_NAME
    return mark.read_text().strip() if mark.exists() else None


def is_mark(path: bytes) -> bool:
    """And not somebody's file of that name, which may even be a pipe."""
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return re.fullmatch(rb"[0-9a-f]{16}\n", file.read(64)) is not None
    except OSError:
        return False


def claim(state_dir: Path, proposed: str | None = None) -> str:
    with FileLock(state_dir / FILE_NAME) as file:
        file.take()
        if not (name := os.read(file.descriptor, 64).decode().strip()):
            name = proposed or new_name()
            os.write(file.descriptor, f"{name}\n".encode())
            os.fsync(file.descriptor)
    return name


def check_is_not_moving(state_dir: Path) -> None:
    if (state_dir / MOVING).exists():
        raise StateError(
            f"the move of the journal in {state_dir} to PostgreSQL is not finished; run"
            " `branchworker migrate` again"
        )


def check_is_unclaimed(state_dir: Path) -> None:
    check_is_not_moving(state_dir)
    if (mark := state_dir / FILE_NAME).exists():
        raise StateError(
            f"the journal of {state_dir} is in PostgreSQL; give its `database`, or delete {mark}"
            " to use a journal of its own"
        )
