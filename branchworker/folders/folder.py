"""A folder that feeds a target: one thread that turns hints and requests into scans."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from branchworker.admission import AdmissionCancelled, WorkClass
from branchworker.events.errors import BranchworkerError, Closed, Paused
from branchworker.folders.baselines import NotNow
from branchworker.folders.descriptors import close_kept
from branchworker.folders.hints import EVERYTHING, WRITER_PAUSE, Batch, Hints
from branchworker.folders.reading import FINE_TICK
from branchworker.folders.scanner import Leftovers, Scanner
from branchworker.workers.clock import Clock
from branchworker.workers.locks import FileLock
from branchworker.workers.tracker import Tracker

if TYPE_CHECKING:
    from branchworker.folders.observer import SharedObserver
    from branchworker.folders.watch import Watch

RESCAN_INTERVAL = 600.0
BLIND_RESCAN_INTERVAL = 3.0  # where there are no events to rely on
_SHARE = 0.1  # of a core, at the most, for scans that repeat
_HELD_RETRY = 30.0
_HEARTBEAT = 1.0
_PATIENCE = 3.0  # of an explicit scan, for a Git command or a file's writer to finish


class _Request(NamedTuple):
    done: Future[None]
    work: WorkClass
    confirmed: bool


class Folder:
    """Made by `Target.watch`, `Target.attach` and `Service.add_clone`."""

    def __init__(self, scanner: Scanner, clock: Clock, max_window: float, claim: FileLock) -> None:
        self._claim = claim
        self._scanner = scanner
        self._layout = scanner.source.layout
        self._clock = clock
        self._changed = threading.Condition()
        self._hints = Hints(longest_write=max(min(max_window / 2, 5), WRITER_PAUSE))
        self._requests: list[_Request] = []
        self._stopped = False
        self._watch: Watch | None = None
        self._rescan_at = self._retry_held_at = self._resume_at = self._heartbeat_at = 0.0
        self._trackers: dict[str, Tracker] = {}
        self._thread = threading.Thread(target=self._run, name="branchworker-folder", daemon=True)
        self._thread.start()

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
    def baseline_id(self) -> int:
        return self._scanner.record.id

    def scan(self, *, confirm_deletions: bool = False) -> None:
        """Look at everything now. When this returns, what was found is durable."""
        self.request_scan(WorkClass.INTERACTIVE, confirmed=confirm_deletions).result()

    def request_scan(self, work: WorkClass, *, confirmed: bool = False) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self._changed:
            if self._stopped:
                done.set_exception(Closed("the folder is no longer watched"))
            else:
                self._requests.append(_Request(done, work, confirmed))
                self._changed.notify()
        return done

    def follow(self, observer: "SharedObserver") -> None:
        """From now on, take changes in as they happen."""
        from branchworker.folders.watch import Watch  # a one-off sync needs no watchdog

        with self._changed:
            note = self._scanner.note
            self._watch = Watch(self._layout, observer, self._hints, self._changed, note)
            self.request_scan(WorkClass.LIFECYCLE)
        self.track("Rescanning", RESCAN_INTERVAL, lambda: self.request_scan(WorkClass.BACKGROUND))

    def track(self, subject: str, interval: float, poll: Callable[[], Future[None]]) -> None:
        def wake() -> None:
            with self._changed:
                self._heartbeat_at = 0.0
                self._changed.notify()

        self._trackers[subject] = Tracker(self._clock, interval, poll, wake)

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        for tracker in self._trackers.values():
            tracker.stop()

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        while (requests := self._wait()) is not None:
            try:
                self._turn(requests)
            except Exception as error:  # without this thread, every flush would wait for ever
                self._resume_at = time.monotonic() + _HEARTBEAT
                _answer(requests, error)
        _answer(self._requests, Closed("the folder is no longer watched"))
        if self._watch is not None:
            self._watch.drop()
        close_kept(idle=0)
        self._claim.close()

    def _turn(self, requests: list[_Request]) -> None:
        if self._watch is not None and (requests or time.monotonic() >= self._heartbeat_at):
            self._heartbeat(self._watch)
        if requests:
            _answer(requests, self._serve(requests))
        elif time.monotonic() >= self._resume_at:
            with self._changed:
                batch = self._hints.take(time.monotonic())
            if batch.paths:
                full = EVERYTHING in batch.paths
                self._attempt(batch, WorkClass.LIFECYCLE if full else WorkClass.INTERACTIVE)

    def _wait(self) -> list[_Request] | None:
        with self._changed:
            while not self._stopped and not self._requests:
                if self._watch is None:
                    self._changed.wait()
                    continue
                due = self._hints.deadline()
                wake_at = self._heartbeat_at
                if due is not None:
                    wake_at = min(wake_at, max(due, self._resume_at))
                if (delay := wake_at - time.monotonic()) <= 0:
                    break
                self._changed.wait(delay)
            if self._stopped:
                return None
            requests, self._requests = self._requests, []
            return requests

    def _serve(self, requests: list[_Request]) -> Exception | None:
        work = min((request.work for request in requests), key=list(WorkClass).index)
        confirmed = any(request.confirmed for request in requests)
        explicit = work is not WorkClass.BACKGROUND
        give_up_at = time.monotonic() + _PATIENCE
        while True:
            with self._changed:
                self._hints.forget(EVERYTHING)
            result = self._attempt(
                Batch({EVERYTHING}, explicit), work, confirmed=confirmed, explicit=explicit
            )
            busy = isinstance(result, NotNow) and result.passing
            if not busy or time.monotonic() > give_up_at or self._stopped:
                break
            time.sleep(WRITER_PAUSE / 4)
        if explicit and isinstance(result, Leftovers) and result.unsettled:
            time.sleep(FINE_TICK)  # now their stamps can be trusted, and a restart reads nothing
            result = self._attempt(Batch(result.unsettled), work, explicit=True)
        while explicit and isinstance(result, Leftovers) and result.waiting:
            if time.monotonic() > give_up_at or self._stopped:
                break
            time.sleep(WRITER_PAUSE / 2)
            result = self._attempt(Batch(result.waiting), work, explicit=True)
        if isinstance(result, NotNow):
            self._scanner.set_trouble("scan", str(result))
        return None if isinstance(result, Leftovers | NotNow) else result

    def _attempt(
        self, batch: Batch, work: WorkClass, *, confirmed: bool = False, explicit: bool = False
    ) -> Leftovers | Exception:
        """Whatever goes wrong, the paths stay hinted."""
        began = time.monotonic()
        try:
            left = self._scanner.scan(batch, work, confirmed=confirmed, explicit=explicit)
        except Exception as error:
            passing = isinstance(error, NotNow) and error.passing
            now = time.monotonic()
            rest = min(max(_HEARTBEAT, (now - began) / _SHARE), _HELD_RETRY)
            self._resume_at = now + (WRITER_PAUSE / 2 if passing else rest)
            with self._changed:
                for path in batch.paths:
                    self._hints.again(path, self._resume_at)
            if not passing and not isinstance(error, Closed | AdmissionCancelled):
                self._scanner.set_trouble("scan", self._explained(error))
            return error
        self._scanner.set_trouble("scan", None)
        now = time.monotonic()
        if EVERYTHING in batch.paths:
            self._rescan_at = now + max(BLIND_RESCAN_INTERVAL, (now - began) / _SHARE)
        if left.reopened and self._watch is not None:
            self._watch.drop()  # what could not be read got no watch; the heartbeat makes new ones
            self._heartbeat_at = now
        with self._changed:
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

    def _heartbeat(self, watch: "Watch") -> None:
        now = time.monotonic()
        self._heartbeat_at = now + _HEARTBEAT
        try:
            paths = self._scanner.baseline.heartbeat()
            missed = watch.renew() or (watch.is_blind and now >= self._rescan_at)
        except Exception as error:
            self._scanner.set_trouble("watch", self._explained(error))
            paths, missed = set(), now >= self._rescan_at
        else:
            self._scanner.set_trouble("watch", None)
        if missed or self._scanner.branch_was_lost:
            paths.add(EVERYTHING)
        if now >= self._retry_held_at:
            self._retry_held_at = now + _HELD_RETRY
            paths |= self._scanner.held_paths
            close_kept()
        with self._changed:
            for path in paths:
                self._hints.again(path, now)
        for subject, tracker in list(self._trackers.items()):
            stall = f"{subject} has stalled: {tracker.last_error}" if tracker.stalled else None
            self._scanner.set_trouble(subject, stall)


def _answer(requests: list[_Request], error: Exception | None) -> None:
    for request in requests:
        if error is None:
            request.done.set_result(None)
        else:
            request.done.set_exception(error)
