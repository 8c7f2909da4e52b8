"""A folder that feeds a target: one thread that turns hints and requests into scans."""

import errno
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from branchworker.admission import AdmissionCancelled, WorkClass
from branchworker.events.errors import BranchworkerError, Closed, Paused
from branchworker.folders.baselines import NotNow
from branchworker.folders.hints import WRITER_PAUSE, Hints
from branchworker.folders.reading import FINE_TICK
from branchworker.folders.scanner import Leftovers, Scanner
from branchworker.workers.clock import Clock
from branchworker.workers.tracker import Tracker

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent

    from branchworker.folders.observer import Listener, SharedObserver

RESCAN_INTERVAL = 600.0
BLIND_RESCAN_INTERVAL = 3.0  # where there are no events to rely on
_BLIND_SHARE = 0.1  # of a core, at the most, however large the folder
_HELD_RETRY = 30.0
_HEARTBEAT = 1.0
_EVERYTHING = b""
_PATIENCE = 3.0  # of an explicit scan, for a Git command of the user's to finish


class _Request(NamedTuple):
    done: Future[None]
    work: WorkClass
    confirmed: bool


class Folder:
    """Made by `Target.watch`, `Target.attach` and `Service.add_clone`."""

    def __init__(self, scanner: Scanner, clock: Clock, max_window: float) -> None:
        self._scanner = scanner
        self._layout = scanner.source.layout
        self._root = os.fsencode(self._layout.root).rstrip(b"/") + b"/"
        self._clock = clock
        self._changed = threading.Condition()
        self._hints = Hints(longest_write=max(min(max_window / 2, 5), WRITER_PAUSE))
        self._requests: list[_Request] = []
        self._stopped = False
        self._observer: SharedObserver | None = None
        self._listener: Listener | None = None
        self._observed: tuple[int, int] | None = None
        self._blind = False
        self._rescan_at = self._retry_held_at = self._resume_at = self._heartbeat_at = 0.0
        self._trackers: dict[str, Tracker] = {}
        self._thread = threading.Thread(target=self._run, name="branchworker-folder", daemon=True)
        self._thread.start()

    @property
    def path(self) -> Path:
        return self._layout.watched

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
        from branchworker.folders.observer import Listener  # a one-off sync needs no watchdog

        self._listener = Listener(self._on_event, self._out_of_watches)
        self._observer = observer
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

    def _on_event(self, event: "FileSystemEvent") -> None:
        if event.is_synthetic and event.event_type == "moved":
            return  # the directory's own event covers it
        now = time.monotonic()
        with self._changed:
            idle = self._hints.is_empty
            for absolute in filter(None, (event.src_path, event.dest_path)):
                if (path := self._relative(os.fsencode(absolute))) is None:
                    continue
                if event.event_type == "deleted":
                    self._hints.vanished(path, now)
                elif event.event_type in ("created", "modified", "attrib"):
                    self._hints.writing(path, now)
                else:
                    self._hints.finished(path)
            if self._hints.has_ready or (idle and not self._hints.is_empty):
                self._changed.notify()

    def _relative(self, absolute: bytes) -> bytes | None:
        """The path that an event is about. Git's own files say nothing, except in a nested one."""
        path = (absolute + b"/").removeprefix(self._root)
        path, inside_git, rest = (b"/" + path).partition(b"/.git/")
        path = path.strip(b"/")
        if inside_git and (not path or (not rest.startswith((b"HEAD/", b"refs/")) and rest)):
            return None
        return path if path == _EVERYTHING or self._layout.covers(path) else None

    def _out_of_watches(self) -> None:
        self._go_blind(
            "Ran out of inotify watches, so changes are found by rescans, which is slower."
            " To raise the limit: sysctl fs.inotify.max_user_watches=1048576"
        )

    def _go_blind(self, why: str) -> None:
        if not self._blind:
            self._blind = True
            self._scanner.note(why)

    def _run(self) -> None:
        while (requests := self._wait()) is not None:
            if self._observer is not None and (requests or time.monotonic() >= self._heartbeat_at):
                self._heartbeat()
            if requests:
                self._serve(requests)
            elif time.monotonic() >= self._resume_at:
                with self._changed:
                    batch = self._hints.take(time.monotonic())
                if batch.paths:
                    full = _EVERYTHING in batch.paths
                    work = WorkClass.LIFECYCLE if full else WorkClass.INTERACTIVE
                    self._attempt(batch.paths, work, batch.deletions_settled)
        if self._observer is not None and self._listener is not None:
            self._observer.remove(self._listener)
        for request in self._requests:
            request.done.set_exception(Closed("the folder is no longer watched"))

    def _wait(self) -> list[_Request] | None:
        with self._changed:
            while not self._stopped and not self._requests:
                if self._observer is None:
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

    def _serve(self, requests: list[_Request]) -> None:
        work = min((request.work for request in requests), key=list(WorkClass).index)
        confirmed = any(request.confirmed for request in requests)
        explicit = work is not WorkClass.BACKGROUND
        give_up_at = time.monotonic() + _PATIENCE
        while True:
            result = self._attempt({_EVERYTHING}, work, explicit, confirmed)
            busy = isinstance(result, NotNow) and result.passing
            if not busy or time.monotonic() > give_up_at or self._stopped:
                break
            time.sleep(WRITER_PAUSE / 4)
        if explicit and isinstance(result, Leftovers) and result.unsettled:
            time.sleep(FINE_TICK)  # now their stamps can be trusted, and a restart reads nothing
            result = self._attempt(result.unsettled, work, True)
        if isinstance(result, NotNow):
            self._scanner.set_trouble("scan", str(result))
        for request in requests:
            if isinstance(result, Leftovers | NotNow):
                request.done.set_result(None)
            else:
                request.done.set_exception(result)

    def _attempt(
        self, paths: set[bytes], work: WorkClass, deletions_settled: bool, confirmed: bool = False
    ) -> Leftovers | Exception:
        """Whatever goes wrong, the paths stay hinted."""
        began = time.monotonic()
        try:
            left = self._scanner.scan(
                paths, work, deletions_settled=deletions_settled, confirmed=confirmed
            )
        except Exception as error:
            passing = isinstance(error, NotNow) and error.passing
            if not passing and not isinstance(error, Closed | AdmissionCancelled):
                self._scanner.set_trouble("scan", self._explained(error))
            self._resume_at = time.monotonic() + (WRITER_PAUSE / 2 if passing else _HEARTBEAT)
            with self._changed:
                for path in paths:
                    self._hints.again(path, self._resume_at)
            return error
        self._scanner.set_trouble("scan", None)
        now = time.monotonic()
        if _EVERYTHING in paths:
            self._rescan_at = now + max(BLIND_RESCAN_INTERVAL, (now - began) / _BLIND_SHARE)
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

    def _heartbeat(self) -> None:
        now = time.monotonic()
        self._heartbeat_at = now + _HEARTBEAT
        paths = self._scanner.baseline.heartbeat()
        rewatched = self._observe()
        if rewatched or self._scanner.branch_was_lost or (self._blind and now >= self._rescan_at):
            paths.add(_EVERYTHING)
        if now >= self._retry_held_at:
            self._retry_held_at = now + _HELD_RETRY
            paths |= self._scanner.held_paths
        with self._changed:
            for path in paths:
                self._hints.again(path, now)
        for subject, tracker in list(self._trackers.items()):
            stall = f"{subject} has stalled: {tracker.last_error}" if tracker.stalled else None
            self._scanner.set_trouble(subject, stall)

    def _observe(self) -> bool:
        """Watch the root again if it was deleted, renamed or replaced, which may give no event."""
        from branchworker.folders.observer import is_on_remote_filesystem

        assert self._observer is not None and self._listener is not None
        recursive = self.path.is_dir()
        directory = self.path if recursive else self.path.parent
        try:
            info = directory.stat()
            identity = (info.st_dev, info.st_ino)
        except OSError:
            identity = None
        if identity == self._observed and self._observer.is_live(self._listener):
            return False
        self._observer.remove(self._listener)
        was_observed, self._observed = self._observed, identity
        if identity is not None:
            try:
                self._observer.add(self._listener, directory, recursive=recursive)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EMFILE):
                    self._out_of_watches()
                else:
                    self._observed = None
            if is_on_remote_filesystem(directory):
                self._go_blind(f"{directory} is on a network filesystem, so it is also rescanned")
        first_time = was_observed is None and self._rescan_at == 0.0
        return not first_time
