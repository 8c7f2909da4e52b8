"""A folder that feeds a target: an actor that turns hints and requests into scans.

The actor never waits. It takes one *turn* at a time: a generator that yields whatever it has to
wait for, a scan in the shared pool or a timer, and is resumed by a message once that is done.
"""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from branchworker.admission import AdmissionCancelled, WorkClass
from branchworker.events.errors import BranchworkerError, Closed, Paused
from branchworker.folders.baselines import NotNow
from branchworker.folders.claims import Claim
from branchworker.folders.descriptors import close_kept
from branchworker.folders.file_reader import FINE_TICK
from branchworker.folders.hints import EVERYTHING, WRITER_PAUSE, Batch, Hints
from branchworker.folders.scan_scheduler import Scheduler
from branchworker.folders.scanner import Leftovers, Scanner
from branchworker.workers.clock import Clock, Timer, monotonic
from branchworker.workers.mail import resolve
from branchworker.workers.mailbox import Mailbox
from branchworker.workers.tracker import Tracker

if TYPE_CHECKING:
    from branchworker.folders.observer import SharedObserver
    from branchworker.folders.watch import Watch

T = TypeVar("T")
Turn = Generator[Future[Any], None, T]

RESCAN_INTERVAL = 600.0
BLIND_RESCAN_INTERVAL = 3.0  # where there are no events to rely on
_SHARE = 0.1  # of a core, at the most, for scans that repeat
_RETRY = 1.0
_HELD_RETRY = 30.0
_PATIENCE = 3.0  # of an explicit scan, for a Git command or a file's writer to finish


class _Request(NamedTuple):
    done: Future[None]
    work: WorkClass
    confirmed: bool


class Folder:
    """Made by `Target.watch`, `Target.attach` and `Service.add_clone`."""

    def __init__(
        self,
        scanner: Scanner,
        scheduler: Scheduler,
        clock: Clock,
        max_window: float,
        claim: Claim,
    ) -> None:
        self._claim = claim
        self._scanner = scanner
        self._layout = scanner.source.layout
        self._scheduler = scheduler
        self._clock = clock
        self._mailbox = Mailbox(scheduler.clock)
        self._ended: Future[None] = Future()
        # Only the actor changes the rest.
        self._hints = Hints(longest_write=max(min(max_window / 2, 5), WRITER_PAUSE))
        self._requests: list[_Request] = []
        self._trackers: dict[str, Tracker] = {}
        self._watch: Watch | None = None
        self._timer: Timer | None = None
        self._has_turn = self._stopped = self._needs_heartbeat = self._heartbeat_failed = False
        self._timer_at = self._rescan_at = self._retry_held_at = self._resume_at = 0.0

    @property
    def path(self) -> Path:
        return self._layout.watched

    @property
    def root(self) -> Path:
        """What its paths are relative to: above `path`, for a single file or a part of a clone."""
        return self._layout.root

    @property
    def tracked_only(self) -> bool:
        return self._scanner.source.tracked_only

    @property
    def author(self) -> str:
        return self._scanner.source.author

    @property
    def problems(self) -> list[str]:
        """What is held back and why, one line each. Empty when all of the folder is taken in."""
        return self._scanner.record.problems

    @property
    def outdated(self) -> bool:
        return self._scanner.branch_was_lost or bool(self._scanner.baseline.has_suggestions())

    @property
    def has_ended(self) -> bool:
        return self._ended.done()

    @property
    def baseline_id(self) -> int:
        return self._scanner.record.id

    def scan(self, *, confirm_deletions: bool = False) -> None:
        """Look at everything now. When this returns, what was found is durable."""
        self.request_scan(WorkClass.INTERACTIVE, confirmed=confirm_deletions).result()

    def request_scan(self, work: WorkClass, *, confirmed: bool = False) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        self._tell(lambda: self._requests.append(_Request(done, work, confirmed)))
        return done

    def follow(self, observer: "SharedObserver") -> None:
        """From now on, take changes in as they happen."""
        from branchworker.folders.watch import Watch  # a one-off sync needs no watchdog

        def begin() -> None:
            if not self._stopped:
                self._watch = watch
                self._scheduler.listeners.add(self._check)

        watch = Watch(self._layout, observer, self._hints, self._tell, self._scanner.note)
        self._tell(begin)
        self.request_scan(WorkClass.LIFECYCLE)
        self.track("Rescanning", RESCAN_INTERVAL, lambda: self.request_scan(WorkClass.BACKGROUND))

    def track(self, subject: str, interval: float, poll: Callable[[], Future[None]]) -> None:
        tracker = Tracker(self._clock, interval, poll, partial(self._tell, self._want_heartbeat))
        self._tell(lambda: self._trackers.update({subject: tracker}))

    def stop(self) -> None:
        self._tell(self._stop)

    def join(self) -> None:
        self._ended.result()

    def _tell(self, change: Callable[[], None]) -> None:
        self._mailbox.tell(self._receive, change)

    def _check(self, mounts_changed: bool) -> None:
        """On the heartbeat's thread. It only reads, so that an idle folder's actor can rest."""
        scanner, watch = self._scanner, self._watch
        with suppress(Exception):  # the heartbeat meets it again, and reports it
            is_retrying = monotonic() >= self._retry_held_at and (
                scanner.held_paths or any(it.stalled for it in self._trackers.values())
            )
            is_due = mounts_changed or is_retrying or scanner.branch_was_lost
            is_sound = not self._heartbeat_failed and watch is not None and watch.is_calm()
            if is_sound and not is_due and scanner.baseline.is_calm():
                return
        self._tell(self._want_heartbeat)

    # What follows runs in the actor.

    def _want_heartbeat(self) -> None:
        self._needs_heartbeat = self._watch is not None

    def _stop(self) -> None:
        self._stopped = True

    def _receive(self, change: Callable[[], None] = lambda: None) -> None:
        change()
        if self._stopped:
            for tracker in self._trackers.values():
                tracker.stop()
            _answer(self._take_requests(), _closed())
        if self._has_turn:
            return
        due = self._hints.deadline() if self._watch is not None else None
        due = None if due is None else max(due, self._resume_at)
        if self._stopped or self._requests or self._needs_heartbeat or (due and due <= monotonic()):
            self._has_turn = True
            # Behind the events that wait, which then share its scan.
            self._mailbox.tell(self._step, self._end() if self._stopped else self._turn())
        elif due and not (self._timer and self._timer.armed and self._timer_at <= due):
            if self._timer is not None:
                self._timer.cancel()
            wake = partial(self._mailbox.tell, self._receive)
            self._timer, self._timer_at = self._scheduler.clock.call_at(due, wake), due

    def _step(self, turn: Turn[None]) -> None:
        if (awaited := next(turn, None)) is not None:
            awaited.add_done_callback(lambda _: self._mailbox.tell(self._step, turn))

    def _take_requests(self) -> list[_Request]:
        requests, self._requests = self._requests, []
        return requests

    def _in_pool(self, look: Callable[[], T]) -> Turn[T]:
        yield (done := self._scheduler.scan(look))
        return done.result()

    def _pause(self, seconds: float) -> Turn[None]:
        over: Future[None] = Future()
        self._scheduler.clock.call_at(monotonic() + seconds, partial(over.set_result, None))
        yield over

    def _turn(self) -> Turn[None]:
        requests, beats = self._take_requests(), self._needs_heartbeat
        self._needs_heartbeat = False
        try:
            if self._watch is not None and (requests or beats):
                yield from self._heartbeat(self._watch)
            if requests:
                _answer(requests, (yield from self._serve(requests)))
            elif monotonic() >= self._resume_at and (batch := self._hints.take(monotonic())).paths:
                full = EVERYTHING in batch.paths
                work = WorkClass.LIFECYCLE if full else WorkClass.INTERACTIVE
                yield from self._attempt(batch, work)
        except Exception as error:  # or every flush would wait for ever
            self._resume_at = monotonic() + _RETRY
            _answer(requests, error)
        self._has_turn = False
        self._receive()

    def _end(self) -> Turn[None]:
        """The last turn, which is never given up."""

        def let_go() -> None:
            if self._watch is not None:
                self._watch.drop()
            close_kept(idle=0)

        self._scheduler.listeners.discard(self._check)
        try:
            yield self._scheduler.threads.submit(let_go)
        finally:
            self._claim.close()
            self._mailbox.close()
            self._ended.set_result(None)

    def _serve(self, requests: list[_Request]) -> Turn[Exception | None]:
        work = min((request.work for request in requests), key=list(WorkClass).index)
        confirmed = any(request.confirmed for request in requests)
        explicit = work is not WorkClass.BACKGROUND
        give_up_at = monotonic() + _PATIENCE
        while True:
            self._hints.forget(EVERYTHING)
            result = yield from self._attempt(
                Batch({EVERYTHING}, explicit), work, confirmed=confirmed, explicit=explicit
            )
            busy = isinstance(result, NotNow) and result.passing
            if not busy or monotonic() > give_up_at or self._stopped:
                break
            yield from self._pause(WRITER_PAUSE / 4)
        if explicit and isinstance(result, Leftovers) and result.unsettled:
            yield from self._pause(FINE_TICK)  # then their stamps hold, and a restart reads nothing
            result = yield from self._attempt(Batch(result.unsettled), work, explicit=True)
        while explicit and isinstance(result, Leftovers) and result.waiting:
            if monotonic() > give_up_at or self._stopped:
                break
            yield from self._pause(WRITER_PAUSE / 2)
            result = yield from self._attempt(Batch(result.waiting), work, explicit=True)
        if isinstance(result, NotNow):
            self._scanner.set_trouble("scan", str(result))
        return None if isinstance(result, Leftovers | NotNow) else result

    def _attempt(
        self, batch: Batch, work: WorkClass, *, confirmed: bool = False, explicit: bool = False
    ) -> Turn[Leftovers | Exception]:
        """Whatever goes wrong, the paths stay hinted."""
        began = monotonic()

        def scan() -> Leftovers:
            nonlocal began
            began = monotonic()
            if self._stopped:
                raise _closed()
            return self._scanner.scan(batch, work, confirmed=confirmed, explicit=explicit)

        try:
            left = yield from self._in_pool(scan)
        except Exception as error:
            passing = isinstance(error, NotNow) and error.passing
            now = monotonic()
            rest = min(max(_RETRY, (now - began) / _SHARE), _HELD_RETRY)
            self._resume_at = now + (WRITER_PAUSE / 2 if passing else rest)
            for path in batch.paths:
                self._hints.again(path, self._resume_at)
            if not passing and not isinstance(error, Closed | AdmissionCancelled):
                self._scanner.set_trouble("scan", self._explained(error))
            return error
        self._scanner.set_trouble("scan", None)
        now = monotonic()
        if EVERYTHING in batch.paths:
            self._rescan_at = now + max(BLIND_RESCAN_INTERVAL, (now - began) / _SHARE)
        if left.reopened and self._watch is not None:
            self._watch.distrust()  # what could not be read got no watch
            self._want_heartbeat()
        for path in left.unsettled:
            self._hints.again(path, now + WRITER_PAUSE)
        for path in left.vanished:
            self._hints.vanished(path, now)
        return left

    def _explained(self, error: Exception) -> str:
        if isinstance(error, NotNow):
            return str(error)
        if isinstance(error, Paused):
            return f"Changes stay in {self.path} until the branch's backlog is published"
        cause = error if isinstance(error, BranchworkerError | OSError) else repr(error)
        return f"Could not scan {self.path}: {cause}"

    def _heartbeat(self, watch: "Watch") -> Turn[None]:
        now, baseline = monotonic(), self._scanner.baseline
        try:
            paths, missed = yield from self._in_pool(lambda: (baseline.heartbeat(), watch.renew()))
            missed |= watch.is_blind and now >= self._rescan_at
        except Exception as error:
            self._heartbeat_failed = True
            self._scanner.set_trouble("watch", self._explained(error))
            paths, missed = set(), now >= self._rescan_at
        else:
            self._heartbeat_failed = False
            self._scanner.set_trouble("watch", None)
        if missed or self._scanner.branch_was_lost:
            paths.add(EVERYTHING)
        if now >= self._retry_held_at:
            self._retry_held_at = now + _HELD_RETRY
            paths |= self._scanner.held_paths
        for path in paths:
            self._hints.again(path, now)
        for subject, tracker in self._trackers.items():
            stall = f"{subject} has stalled: {tracker.last_error}" if tracker.stalled else None
            self._scanner.set_trouble(subject, stall)


def _answer(requests: list[_Request], error: Exception | None) -> None:
    for request in requests:
        resolve(request.done, error)


def _closed() -> Closed:
    return Closed("the folder is no longer watched")
