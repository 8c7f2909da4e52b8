"""Runs the publishers' network commands, when and for as long as `Patience` says."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from queue import SimpleQueue

from branchworker.admission import (
    AdmissionCancelled,
    Budget,
    Cancellation,
    Endpoint,
    Failure,
    GitError,
    GitResult,
    WorkClass,
    capacity,
)
from branchworker.workers.patience import FULL, Errand, Patience, Route

Command = Callable[[Budget | None], GitResult]


class Network:
    """One for the process, like the slots."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._patience: Patience | None = None  # the cap is read at first use
        self._wakers: dict[Errand, Callable[[], None]] = {}

    def run(
        self,
        command: Command,
        endpoint: Endpoint,
        work: WorkClass,
        *,
        pushes: bool,
        budget: Budget | None,
        cancel: Cancellation | None,
    ) -> GitResult:
        """A command that outlasts a shortened budget has not failed: it runs with a longer one."""
        errand = Errand(
            work,
            host=Route(endpoint.host, pushes),
            repository=Route(endpoint.canonical, pushes),
            is_local=endpoint.is_local,
            has_own_budget=budget is not None,
        )
        cut_short: GitError | None = None
        while True:
            try:
                result = self._try(errand, command, budget, cancel or Cancellation())
            except GitError as error:
                if error.kind is not Failure.TIMEOUT or budget or errand.silence == FULL:
                    raise (cut_short if pushes and cut_short else error) from None
                cut_short, errand = error, replace(errand, outlasted=errand.silence)
                continue
            if pushes and cut_short and result.returncode and not _lost_its_lease(result):
                raise cut_short  # it may yet land, whatever the remote said of its repetition
            return result

    def _try(
        self, errand: Errand, command: Command, budget: Budget | None, cancel: Cancellation
    ) -> GitResult:
        bell: SimpleQueue[None] = SimpleQueue()
        wake = partial(bell.put, None)
        answered = None
        try:
            with cancel.waking(wake):
                self._wakers[errand] = wake
                self._apply(lambda patience, now: patience.enter(errand, now))
                bell.get()
            if cancel.cancelled:
                raise AdmissionCancelled("the Git command was cancelled before it started")
            result = command(budget or (None if errand.silence == FULL else Budget(errand.silence)))
            answered = True
            return result
        except GitError as error:
            answered = error.kind is not Failure.TIMEOUT
            raise
        finally:
            self._apply(lambda patience, now: patience.leave(errand, answered, now))
            self._wakers.pop(errand, None)

    def _apply(self, change: Callable[[Patience, float], list[Errand]]) -> None:
        with self._lock:
            self._patience = self._patience or Patience(capacity())
            for errand in change(self._patience, time.monotonic()):
                self._wakers[errand]()


def _lost_its_lease(push: GitResult) -> bool:
    """Then an earlier try has landed or never will, and a fetch shows which."""
    return push.error().kind is Failure.MOVED and ".lock'" not in push.stderr


network = Network()
os.register_at_fork(after_in_child=network.reset)
