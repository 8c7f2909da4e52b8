"""Removes what a discarded write has left in the journal's files, the mirror and the LFS store.

A request is a file in `erase/`, named after the mirror. It stays until the work is done, so the
next start finishes what a kill cut short.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from loguru import logger

from branchworker.events.errors import BranchworkerError, StateError
from branchworker.workers.clock import Timer
from branchworker.workers.context import Context
from branchworker.workers.publishing import lfs, upkeep
from branchworker.workers.publishing.mirror import Mirror, mirror_path

DELAY = 30.0
"""Seconds for which requests gather, and between tries."""

_LONGEST_REST = 3600.0
_LARGEST_REWRITE = 16 * 2**20  # while edits arrive; it holds them up for about 0.1 s


class Erasure:
    def __init__(self, context: Context, mirror_of: Callable[[str], Mirror]) -> None:
        self._context = context
        self._mirror_of = mirror_of
        self._requests = context.journal.state_dir / "erase"
        self._lock = threading.Lock()
        self._remotes: set[str] = set()  # whose mirrors are yet to be rebuilt
        self._rests: dict[str, tuple[float, float]] = {}  # until when, and for how long
        self._unscrubbed = False
        self._stopped = False
        self._timer: Timer | None = None
        self._thread: threading.Thread | None = None

    def request(self, canonical_remote: str) -> None:
        with self._lock:
            try:
                self._note(self._request_file(canonical_remote))
            except OSError as error:
                raise StateError(f"cannot write in {self._requests}: {error.strerror}") from None
            self._remotes.add(canonical_remote)
            self._unscrubbed = True
            self._schedule()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._timer is not None:
                self._timer.cancel()
        self.wait_until_idle()

    def wait_until_idle(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def finish(self) -> None:
        """All that is due, at once. Only while no worker or folder runs: at the start and close."""
        journal = self._context.journal
        try:
            mirrors = journal.state_dir / "mirrors"
            requests = list(self._requests.glob("*"))
            for request in requests:
                upkeep.retire(mirrors / request.name)
            upkeep.remove_outdated(mirrors)
            for request in requests:
                request.unlink()
            if self._requests.exists():
                lfs.erase_unneeded(journal)
                if journal.rewrite().result():
                    self._requests.rmdir()
        except (BranchworkerError, OSError) as error:
            logger.warning("Discarded content stays in the state directory for now: {}", error)
        with self._lock:
            if self._requests.exists():
                self._unscrubbed = True
                self._schedule()

    def _request_file(self, remote: str) -> Path:
        return self._requests / mirror_path(self._requests.parent, remote).name

    def _note(self, request: Path) -> None:
        if not request.exists():
            self._requests.mkdir(mode=0o700, exist_ok=True)
            request.touch(mode=0o600)
            for directory in (self._requests, self._requests.parent):
                descriptor = os.open(directory, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def _schedule(self) -> None:
        if self._timer is None and not self._stopped:
            clock = self._context.clock
            self._timer = clock.call_at(clock.now() + DELAY, self._begin)

    def _begin(self) -> None:
        with self._lock:
            if self._stopped:
                return
            thread = threading.Thread(target=self._work, name="branchworker-erase", daemon=True)
            try:
                thread.start()
                self._thread = thread
            except RuntimeError:
                self._timer = None
                self._schedule()

    def _work(self) -> None:
        with self._lock:
            unscrubbed, self._unscrubbed = self._unscrubbed, False
            rested = {remote for remote in self._remotes if self._take_turn(remote)}
            self._remotes -= rested
        try:
            self._context.journal.catch_up()  # a request comes before its discard's commit
            for remote in list(rested):
                self._rebuild(remote)
                rested.remove(remote)
            unscrubbed = unscrubbed and not self._scrub()
        except (BranchworkerError, OSError) as error:
            logger.warning("Discarded content stays in the state directory for now: {}", error)
        with self._lock:
            self._unscrubbed |= unscrubbed
            self._remotes |= rested
            self._timer = None
            if self._unscrubbed or self._remotes:
                self._schedule()
            else:
                with suppress(OSError):
                    self._requests.rmdir()

    def _take_turn(self, remote: str) -> bool:
        """Rebuilds in a row are ever further apart, so that discards cannot keep a mirror empty."""
        now = self._context.clock.now()
        until, rest = self._rests.get(remote, (now, 0.0))
        if now < until:
            return False
        rest = min(2 * rest, _LONGEST_REST) if now < until + rest else DELAY
        self._rests[remote] = now + rest, rest
        return True

    def _rebuild(self, remote: str) -> None:
        with self._mirror_of(remote).in_use() as mirror:
            mirror.upkeep.discard(mirror.git_dir)
        with self._lock:
            if remote not in self._remotes:
                self._request_file(remote).unlink(missing_ok=True)

    def _scrub(self) -> bool:
        """False if that has to be repeated."""
        journal = self._context.journal
        rewritten = journal.bytes_in_use() <= _LARGEST_REWRITE and journal.rewrite().result()
        if not rewritten:  # this leaves at most scraps, in the unused ends of pages
            while not self._stopped and journal.return_some_space().result():
                pass
            journal.empty_log().result()
        return lfs.erase_unneeded(journal) and rewritten
