"""What is known of a branch's tip and since when, with one fetch for all who need to know more."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from branchworker.admission import Failure, GitError, Threads
from branchworker.reads.sources import Source, Tip
from branchworker.workers.backlog import Backlog, Outage
from branchworker.workers.clock import NEVER, Moment
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.publishing import repeats
from branchworker.workers.publishing.landing import HistoryTooShallow, landed_part
from branchworker.workers.repository import Repository, contains

_LONGEST_REST = 30.0  # seconds; nothing but a read would show that the remote is back


class Tips:
    """A fetch serves whoever asked before it began.

    Sharing one that was already under way would miss what was pushed just before the question.
    """

    def __init__(
        self,
        journal: JournalReader,
        branch: int,
        source: Callable[[], Source],
        backlog: Callable[[], Backlog | None],
        now: Callable[[], Moment],
    ) -> None:
        self._journal = journal
        self._branch = branch
        self._source = source
        self._backlog = backlog
        self._now = now
        self._fetched: tuple[Tip, str | None] | None = None  # and the confirmed tip before it
        self._lock = threading.Lock()
        self._latest: tuple[Moment, Future[None]] = (NEVER, Future())
        self._next: Future[None] | None = None
        self._thread = Threads(1, "branchworker-read")
        self._failures = 0  # of reads, in a row
        self._rested_at = 0.0

    def known(
        self, repository: Repository, confirmed: str | None, confirmed_at: Moment
    ) -> Tip | None:
        """The newer of the last fetch and the last settlement, unless the mirror has lost it."""
        tip = Tip(confirmed, confirmed_at) if confirmed else None
        fetched, confirmed_then = self._fetched or (None, None)
        if fetched is None and tip is None:
            return None
        with repository.objects() as objects:
            if (
                fetched is not None
                and fetched.as_of > confirmed_at
                and (fetched.commit is None or fetched.commit in objects)
                and (confirmed_then == confirmed or contains(objects, fetched.commit, confirmed))
            ):
                return fetched
            return tip if tip and tip.commit and tip.commit in objects else None

    def refresh(self, asked: Moment) -> Future[None]:
        with self._lock:
            began, latest = self._latest
            if began > asked and (not latest.done() or latest.exception() is not None):
                return latest
            if self._next is None:
                self._next = self._thread.submit(self._run)
            return self._next

    def _run(self) -> None:
        with self._lock:
            assert self._next is not None
            began = self._now()
            self._latest, self._next = (began, self._next), None
        try:
            self._fetched = self._fetch(began)
        except Exception as error:
            self.note_failure(error, began)
            raise
        self._failures = 0

    def note_failure(self, error: Exception, began: Moment) -> None:
        """Reads rest if the host asks for that, if they fail as publishing does, or fail again."""
        if (backlog := self._backlog()) is None or not isinstance(error, GitError):
            return
        if backlog.outage is not None and backlog.outage.until > began.time:
            return
        if error.kind not in (Failure.AUTHENTICATION, Failure.NETWORK, Failure.TIMEOUT):
            return
        now, first = self._now().time, backlog.context.limits.retry_initial
        if began.time > self._rested_at + _LONGEST_REST:
            self._failures = 0
        self._failures += 1
        self._rested_at = now
        if backlog.retry_at > now and error.kind is not Failure.TIMEOUT:
            backlog.outage = Outage(error, backlog.retry_at)
        elif (rests := self._failures - (not error.is_throttling)) > 0:
            self._rested_at += min(first * 2 ** min(rests - 1, 32), _LONGEST_REST)
            backlog.outage = Outage(error, self._rested_at)

    def _fetch(self, began: Moment) -> tuple[Tip, str | None]:
        confirmed = self._journal.branch(self._branch).tip
        with self._source().in_use() as source:
            commit = source.published(fresh=True)
            landed_through = self._landed_through(source.repository, commit)
            backlog, is_idle = self._backlog(), self._journal.first_call(self._branch) is None
        if backlog is not None and (is_idle or backlog.read_tip is None):
            backlog.read_tip = commit
        return Tip(commit, began, landed_through), confirmed

    def _landed_through(self, mirror: Repository, commit: str | None) -> int:
        """As the branch's next publication will find, as far as the mirror's history shows it."""
        unsettled, through = self._journal.open_attempts(self._branch), 0
        with suppress(HistoryTooShallow):
            landed = landed_part(mirror, commit, unsettled) if unsettled else None
            through = landed.through if landed else 0
        if commit is None or (backlog := self._backlog()) is None:
            return through
        with mirror.objects() as objects:
            try:
                restored = repeats.after_restore(
                    self._journal,
                    objects,
                    backlog,
                    unsettled,
                    commit,
                    only_if_recognised=True,
                    whole=False,
                ).through
            except HistoryTooShallow:
                restored = self._journal.branch(self._branch).restored_through
        return max(through, restored)
