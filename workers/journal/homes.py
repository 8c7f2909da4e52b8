"""The mark of a state directory whose journal is in PostgreSQL. It holds the directory's name.

Without it, a start that forgot `database` would open a second journal, and publish from both.
"""

import os
from pathlib import Path

from branchworker.events.errors import StateError
from branchworker.workers.locks import FileLock

FILE_NAME = "replica"


def claim(state_dir: Path) -> str:
    with FileLock(state_dir / FILE_NAME) as file:
        file.take()
        if not (name := os.read(file.descriptor, 64).decode().strip()):
            name = os.urandom(8).hex()
            os.write(file.descriptor, f"{name}\n".encode())
            os.fsync(file.descriptor)
    return name


def check_is_unclaimed(state_dir: Path) -> None:
    if (mark := state_dir / FILE_NAME).exists():
        raise StateError(
            f"the journal of {state_dir} is in PostgreSQL; give its `database`, or delete {mark}"
            " to use a journal of its own"
        )
