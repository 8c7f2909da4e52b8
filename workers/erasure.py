"""Removes what a discarded write has left in the journal's files, the mirror and the LFS store.

The request is in the journal until the work is done, so any member finishes what a kill cut short.
"""

from contextlib import suppress

from loguru import logger

from branchworker.admission import Threads
from branchworker.events.errors import BranchworkerError, Unavailable
from branchworker.workers.clock import Timer
from branchworker.workers.context import Context
from branchworker.workers.publishing import generations, lfs
from branchworker.workers.publishing.mirror import mirror_path
from branchworker.workers.tracker import Tracker

DELAY = 30.0
"""Seconds for which requests gather, and between tries."""

_LOOK_INTERVAL = 15.0  # for the requests of other members
_LONGEST_REST = 3600.0


class Erasure:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._journal = context.journal
        self._thread = Threads(1, "branchworker-erase")
        self._rests: dict[str, tuple[float, float]] = {}  # until when, and for how long
        self._scrubbed_through = 0  # the journal and the LFS store, for the requests up to here
        self._timer: Timer | None = None
        self._looks = Tracker(
            context.system_clock, _LOOK_INTERVAL, lambda: self._thread.submit(self.review)
        )

    def review(self) -> None:
        """If the journal has a request, see to it after DELAY. One timer too many does no harm."""
        if not (self._timer and self._timer.armed) and self._journal.erasure_requests():
            clock = self._context.clock
            self._timer = clock.call_at(clock.now() + DELAY, self._begin)

    def stop(self) -> None:
        self._looks.stop()
        self._thread.close()

    def wait_until_idle(self) -> None:
        self._thread.submit(lambda: None).result()

    def finish(self) -> None:
        """All that is due, at once: at the start and close, when this member takes no edits."""
        self._work(at_once=True)

    def _begin(self) -> None:
        with suppress(RuntimeError):  # stopped meanwhile, or out of threads until the next look
            self._thread.submit(self._work, at_once=False)

    def _work(self, *, at_once: bool) -> None:
        journal = self._journal
        try:
            requests, retired = journal.erasure_requests(), []
            for request in requests:
                if not request.mirror_retired:
                    if not at_once and not self._take_turn(request.remote):
                        continue
                    generations.retire(mirror_path(journal.state_dir, request.remote))
                    journal.note_mirror_retired(request.id).result()
                retired.append(request.id)
            are_gone = generations.remove_outdated(journal.state_dir / "mirrors")
            is_idle = at_once and not journal.members.peers
            if requests and requests[-1].id > self._scrubbed_through and self._scrub(is_idle):
                self._scrubbed_through = requests[-1].id
            if retired and are_gone and retired[-1] <= self._scrubbed_through:
                journal.forget_erasures(retired).result()
        except Unavailable:  # there may be nothing to erase, and the absence has been told of
            pass
        except (BranchworkerError, OSError) as error:
            logger.warning("Discarded content stays in the state directory for now: {}", error)
        with suppress(BranchworkerError):
            self.review()

    def _take_turn(self, remote: str) -> bool:
        """Rebuilds in a row are ever further apart, so that discards cannot keep a mirror empty."""
        now = self._context.clock.now()
        until, rest = self._rests.get(remote, (now, 0.0))
        if now < until:
            return False
        rest = min(2 * rest, _LONGEST_REST) if now < until + rest else DELAY
        self._rests[remote] = now + rest, rest
        return True

    def _scrub(self, is_idle: bool) -> bool:
        """False if that has to be repeated."""
        journal = self._journal
        journal.clear_up_after_peers()  # a large discard leaves its rows to be swept
        journal.catch_up()
        rewritten = journal.scrub(is_idle, lambda: self._context.stopping.cancelled)
        return lfs.erase_unneeded(journal) and rewritten
