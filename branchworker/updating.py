"""Read, change and write one file, again until the remote has it."""

import time
from collections.abc import Callable
from os import PathLike
from typing import TYPE_CHECKING

from branchworker.events.edits import ABSENT, DIRECTORY, SUBMODULE, Delete, Write, blob_id
from branchworker.events.errors import PreconditionFailed, WaitTimeout
from branchworker.events.outcomes import Outcome
from branchworker.events.paths import parse_path
from branchworker.reads.view import View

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
            if _is_obstructed(target, path):
                raise
        else:
            target.worker.flush(give_up=True)  # its caller waits, so the cooldown need not pass
            outcome = receipt.wait(deadline and max(deadline - time.monotonic(), 0))
            if not outcome.lost_to_another_change or _is_obstructed(target, path):
                return outcome
            target.worker.backlog.context.journal.forget_preconditions(receipt.id).result()
        if deadline is not None and time.monotonic() > deadline:
            raise WaitTimeout(
                f"others kept changing the file for {timeout:g} s; nothing was written"
            )


def _is_obstructed(target: "Target", path: str | PathLike[str]) -> bool:
    """By something that `read` takes for no file, so that every further try would fail alike."""

    def look(view: View) -> bool:
        if (entry := view.tree.entry(place)) is None:
            return view.tree.file_above(place) is not None
        return entry.mode in (DIRECTORY, SUBMODULE)

    place = parse_path(path, target.policy.prefix)
    return target.reader.look(target.worker.backlog.id, look)
