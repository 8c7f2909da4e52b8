"""Pushes that a test has asked to go wrong, through `branchworker.testing`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from branchworker.admission import Cancellation, Failure, GitError, GitResult


class Mishap(NamedTuple):
    branch: str
    arrives: bool
    error: str


planned: WeakKeyDictionary[Cancellation, list[Mishap]] = WeakKeyDictionary()
"""By the cancellation that all of a service's Git commands carry."""


def push(
    run: Callable[[], GitResult], args: Sequence[str], cancel: Cancellation | None
) -> GitResult:
    waiting = planned.get(cancel, []) if cancel else []
    for mishap in waiting:
        if any(it.endswith(f":refs/heads/{mishap.branch}") for it in args):
            waiting.remove(mishap)
            if mishap.arrives:
                run()
            stderr = "" if mishap.arrives else f"fatal: unable to connect to: {mishap.error}"
            raise GitError(Failure.NETWORK, mishap.error, stderr)
    return run()
