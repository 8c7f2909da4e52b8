"""Periodic polling that notices when it keeps failing."""

from collections.abc import Callable
from concurrent.futures import Future

from branchworker.admission import AdmissionCancelled
from branchworker.workers.clock import Clock

STALL_AFTER = 5


class Tracker:
    """Starts `poll` every `interval`, but skips a tick while the last poll is still under way.

    Only a poll that ran and failed counts: however long it queues for admission, that is no
    failure. Polling goes on while stalled, so the first success ends the stall.
    """

    def __init__(
        self,
        clock: Clock,
        interval: float,
        poll: Callable[[], Future[None]],
        on_stall_change: Callable[[], None] = lambda: None,
    ) -> None:
        self._clock = clock
        self._interval = interval
        self._poll = poll
        self._on_stall_change = on_stall_change
        self._polling = False
        self._stopped = False
        self._failures = 0
        self.last_error: BaseException | None = None
        self._timer = clock.call_at(clock.now() + interval, self._tick)

    @property
    def stalled(self) -> bool:
        return self._failures >= STALL_AFTER

    def stop(self) -> None:
        self._stopped = True
        self._timer.cancel()

    def _tick(self) -> None:
        if self._stopped:
            return
        self._timer = self._clock.call_at(self._clock.now() + self._interval, self._tick)
        if not self._polling:
            self._polling = True
            try:
                poll = self._poll()
            except Exception as error:
                poll = Future()
                poll.set_exception(error)
            poll.add_done_callback(self._finished)

    def _finished(self, poll: Future[None]) -> None:
        was_stalled = self.stalled
        if not poll.cancelled() and not isinstance(poll.exception(), AdmissionCancelled):
            self.last_error = poll.exception()
            self._failures = 0 if self.last_error is None else self._failures + 1
        self._polling = False
        if self.stalled != was_stalled:
            self._on_stall_change()
