"""Read, change and write one file, again until the remote has it."""

import time
from collections.abc import Callable
from os import PathLike
from typing import TYPE_CHECKING

from branchworker.events.edits import ABSENT, Delete, Write, blob_id
from branchworker.events.errors import PreconditionFailed, WaitTimeout
from branchworker.events.outcomes import Outcome

if TYPE_CHECKING:
    from branchworker.target import Target

Change = Callable[[bytes | None], bytes | str | None]
"""From a file's content to its next one. None is no file."""


def update(
    target: "Target",
    path: str | PathLike[str],
    change: Change,
    *,
    author: str | None,
    message: str | None,
    timeout: float | None,
) -> Outcome:
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        new = change(old := target.read(path))
        expect = ABSENT if old is None else blob_id(old)
        edit = Delete(path, expect=expect) if new is None else Write(path, new, expect=expect)
        try:
            receipt = target.atomic([edit], author=author, message=message)
        except PreconditionFailed:
            pass
        else:
            target.worker.flush(give_up=True)  # its caller waits, so the cooldown need not pass
            outcome = receipt.wait(deadline and max(deadline - time.monotonic(), 0))
            if not outcome.lost_to_another_change:
                return outcome
            target.worker.backlog.context.journal.forget_preconditions(receipt.id).result()
        if deadline is not None and time.monotonic() > deadline:
            raise WaitTimeout(
                f"others kept changing the file for {timeout:g} s; nothing was written"
            )
