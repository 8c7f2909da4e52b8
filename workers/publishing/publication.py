"""One branch's way through one job, which may take several rounds of fetch, build and push."""

from concurrent.futures import Future
from dataclasses import dataclass, replace

from branchworker.admission import AdmissionCancelled, Failure, GitError
from branchworker.events.edits import FROM_FOLDER
from branchworker.events.errors import BranchworkerError
from branchworker.workers.backlog import Backlog, Committing, Job
from branchworker.workers.clock import NEVER, moment
from branchworker.workers.commits.builder import Built, Request
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.journal.queries import Queries
from branchworker.workers.journal.settlement import Settlement
from branchworker.workers.publishing.landing import never_arrived
from branchworker.workers.publishing.moves import overtaking_versions
from branchworker.workers.publishing.races import Races
from branchworker.workers.publishing.refusals import RefusalSearch
from branchworker.workers.repository import Repository
from branchworker.workers.submissions import Kind

_MOST_COMMITS_PER_PUSH = 10_000  # bounds memory when a long outage ends
_MOST_OPEN_ATTEMPTS = 64  # that differ, as they do when each is signed anew


class ParentMissing(BranchworkerError):
    pass


@dataclass(slots=True)
class Position:
    """What is known of a branch on the remote, kept from one job to the next.

    It only saves work, and starts afresh with each lease. What must last is in the attempts.
    """

    parent_branch: str | None
    tip: str | None  # None when the branch is absent or has not been seen
    last_seen: str | None = None  # what others have changed since this commit is news to writes
    vain_searches: int = 0  # in a row, for a write that the remote refuses
    searched_through: int = 0
    troublesome: bool = False  # it stalled or was refused, so it shares no push
    refused: int | None = None  # the newest attempt that the remote refused at this tip


class Publication:
    def __init__(self, backlog: Backlog, position: Position, job: Job) -> None:
        self.backlog = backlog
        self._journal, self._clock = backlog.context.journal, backlog.context.clock
        self.position = position
        self.job = job
        self.push_group: object = self if position.troublesome else None  # who may share its round
        self.start: str | None = None  # the commit to build on
        self.fresh = False  # fetched in this round
        self.finished = False
        self.pushed = False  # only that starts the cooldown
        self.open_attempts: list[Attempt] = []
        self._search: RefusalSearch | None = None
        self._rounds = 0
        self._began = NEVER  # this round
        self._races = Races()
        self._must_fetch = False
        self._strayed_from: str | None = None

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.backlog.name}"

    @property
    def parent_ref(self) -> str:
        parent = self.position.parent_branch
        return "HEAD" if parent is None else f"refs/heads/{parent}"

    @property
    def is_first_contact(self) -> bool:
        return self.position.tip is None and self._search is None

    @property
    def search(self) -> RefusalSearch:
        assert self._search is not None
        return self._search

    def load(self, snapshot: Queries) -> None:
        """Begin a round. The job is finished if there is nothing left to publish."""
        self.fresh, self.start = False, self.position.tip
        self._rounds += 1
        self._began = moment(self._clock.now())
        self.open_attempts = snapshot.open_attempts(self.backlog.id)
        if self.job.only_resolves and all(it.answered for it in self.open_attempts):
            self.finish(None)
        elif self._search is None or self._search.finished:
            through = self.job.through
            writes = snapshot.pending_writes(self.backlog.id, through, most=_MOST_COMMITS_PER_PUSH)
            if any(attempt.answered for attempt in self.open_attempts):
                snapshot.use_present_templates(self.backlog.id, writes)
            searches = None if self._repeats_a_search() else self.position.vain_searches
            self._search = RefusalSearch(writes, searches, self._is_owners)
            if not writes:
                self.finish(None)

    def join_flush(self) -> None:
        """Take along what a flush has closed since the job began, which spares it a second push."""
        through, stored = self.backlog.flushed
        if through <= self.job.through or self.job.only_resolves:
            return
        if self._rounds > 1 or self.open_attempts:
            return
        if stored is not None:
            stored.result()
        after, room = self.job.through, _MOST_COMMITS_PER_PUSH - self.search.waiting
        self.search.extend(
            self._journal.pending_writes(self.backlog.id, through, after=after, most=room)
        )
        self.job = replace(self.job, through=through, stored=stored)

    def _repeats_a_search(self) -> bool:
        """Each search may mistake the end of an outage for proof, so flushes must not add any."""
        return self.job.is_early and self.position.searched_through == self.job.through

    def needs_fetch(self) -> bool:
        """Otherwise the known tip is trusted, and the push's lease checks it."""
        return (
            self._must_fetch
            or self.job.only_resolves
            or self.position.tip is None
            or any(attempt.id != self.position.refused for attempt in self.open_attempts)
            or any(w.kind is Kind.RESYNC and w.first_run is None for w in self.search.selection())
        )

    def fetched(self, tips: dict[str, str | None]) -> None:
        self._must_fetch, self.fresh = False, True
        self.position.tip, self.position.refused = tips[self.ref], None
        self.start = tips[self.ref] or tips[self.parent_ref]

    def check_parent(self) -> None:
        parent = self.position.parent_branch
        if self.start is None and parent not in (None, self.backlog.name):
            raise ParentMissing(f"waiting for the parent branch '{parent}' to exist on the remote")

    def committing(self) -> Committing | None:
        writes = (write for write in self.search.selection() if write.refusal is None)
        if self.backlog.committing is None or not any(map(self._is_owners, writes)):
            return None
        return self.backlog.committing(self.job.failures > 0)

    def _is_owners(self, write: PendingWrite) -> bool:
        """A folder's owner commits and signs only what has come from a folder."""
        return any(edit.flags & FROM_FOLDER for edit in write.edits)

    def screen(self) -> bool:
        """Whether a folder has taken edits back."""
        return self.backlog.screen(self.search.selection())

    def request(self) -> Request:
        writes = self.search.selection()
        return Request(self.backlog.id, self.start, writes, self.position.last_seen)

    def record(self, built: Built) -> Future[None]:
        """Before the push, so that a crash or a lost reply cannot publish anything twice."""
        attempt, first_runs = built.attempt, built.plan.first_runs
        attempt.running_at = self._clock.wall()  # if we are killed, Git goes on
        outdated = self._outdated_attempts()
        for write in self.search.selection():
            write.first_run = first_runs.get(write.last, write.first_run)
            write.filtered = built.plan.filtered.get(write.last, write.filtered)
        self.open_attempts.append(attempt)
        return self._journal.record_push(self.job.lease, attempt, outdated, first_runs)

    def landed(self, attempt: Attempt, mirror: Repository) -> Future[Settlement]:
        with_commit = attempt.head != attempt.parent
        if with_commit:
            self.position.tip = attempt.head
        self.position.refused = None
        self._races = Races()
        self.search.landed(with_commit=with_commit)
        return self._settle(attempt, mirror)

    def landed_earlier(self, attempt: Attempt, mirror: Repository) -> Future[Settlement]:
        self.reload()
        self.pushed = True
        return self._settle(attempt, mirror)

    def reload(self) -> None:
        """The next round reads the pending writes again."""
        self._search = None

    def rejected(self, attempt: Attempt, error: GitError) -> None:
        """Prepare another round, or raise."""
        error = self.search.judged(error)
        if error.kind is Failure.MOVED:
            self.note_answer(attempt)
            self.moved(error)
            return
        self.note_refusal(attempt)
        self.position.troublesome = True
        self.push_group = self
        self.search.refused(error)

    def note_answer(self, attempt: Attempt) -> None:
        """It stays open all the same, since curl may have sent it twice."""
        attempt.answered = True
        self._journal.end_push(self.job.lease, attempt).exception()

    def note_failure(self, attempt: Attempt, error: Exception, *, shared: bool) -> None:
        """Of a push that got no answer. The remote may go on with one that we have given up."""
        attempt.answered = isinstance(error, GitError) and never_arrived(error)
        timed_out = isinstance(error, GitError) and error.kind is Failure.TIMEOUT
        given_up = timed_out or isinstance(error, AdmissionCancelled)
        attempt.running_at = self._clock.wall() if given_up else 0.0
        attempt.cut_short = shared and timed_out
        self._journal.end_push(self.job.lease, attempt).exception()

    def note_refusal(self, attempt: Attempt) -> None:
        """It stays open until the next lease has held."""
        self.note_answer(attempt)
        earlier = [it for it in self.open_attempts if it.id == self.position.refused]
        self.position.refused = attempt.id or None
        if earlier:
            self._journal.forget_attempts(self.job.lease, earlier)

    def may_have_strayed(self) -> bool:
        """When a new branch's parent moves on, Git tries to send history that we never fetched.

        That looks like damage, which it is only if the next fetch finds the parent where it was.
        """
        return self.position.tip is None and self.start not in (None, self._strayed_from)

    def strayed(self) -> None:
        self._strayed_from = self.start
        self.moved(GitError(Failure.MOVED, "the parent of this new branch moved during each push"))

    def moved(self, error: GitError) -> None:
        self._must_fetch = True
        self._races.lose(error)

    def finish(self, error: Exception | None) -> None:
        if not self.finished:
            self.finished = True
            if error is None:
                self.position.troublesome, self.position.vain_searches = False, 0
            elif self._search and self._search.searching and not self._repeats_a_search():
                self.position.vain_searches += 1
                self.position.searched_through = self.job.through
            self.job.finish(error, self.pushed)

    def _outdated_attempts(self) -> list[Attempt]:
        """An unanswered push may land at any time, so it stays open unless another repeats it."""
        unanswered = [it for it in self.open_attempts if not it.answered]
        repeated = {verdict.commit for it in unanswered[-1:] for verdict in it.verdicts}
        surplus = len(unanswered) - _MOST_OPEN_ATTEMPTS
        return [
            *(it for it in self.open_attempts if it.answered and it.id != self.position.refused),
            *(it for n, it in enumerate(unanswered[:-1]) if n < surplus or it.head in repeated),
        ]

    def _settle(self, attempt: Attempt, mirror: Repository) -> Future[Settlement]:
        backlog, position = self.backlog, self.position
        head = next((it.commit for it in reversed(attempt.verdicts) if it.commit), attempt.parent)
        spans = [(position.last_seen, attempt.parent), (head, position.tip)]
        theirs = {}
        if moves := [(old, new) for old, new in spans if old and new and old != new]:
            with self._journal.snapshot() as snapshot, mirror.objects() as objects:
                theirs = overtaking_versions(snapshot, objects, backlog.id, attempt.through, moves)
        position.last_seen = position.tip
        return backlog.settle(
            self.job.lease,
            attempt.verdicts,
            position.tip,
            self.open_attempts,
            as_of=self._began,
            restarted=attempt.parent is None,
            theirs=theirs,
        )
