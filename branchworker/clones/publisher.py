"""A clone's Git work: commit locally, then exchange with the upstream."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from branchworker.admission import Threads, WorkClass
from branchworker.clones.exchange import Exchange
from branchworker.clones.hooks import HookRefused, Hooks
from branchworker.clones.known_upstream import Destination
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.local_secrets import LocalSecrets
from branchworker.clones.packs import Upkeep
from branchworker.clones.push_urls import OtherPushUrls
from branchworker.clones.recorder import Recorder
from branchworker.clones.routing import Upstream
from branchworker.clones.upstream_branch import UpstreamBranch
from branchworker.clones.users_git import Overtaken, Suspended
from branchworker.clones.worktree import WorkTree
from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.events.outcomes import Commit
from branchworker.workers.backlog import Job
from branchworker.workers.commits.sealing import SigningFailed
from branchworker.workers.journal.leases import Lease
from branchworker.workers.publishing.races import Races
from branchworker.workers.repository import is_true
from branchworker.workers.submissions import Kind, Policy, Submission

_IGNORE_STAT = (
    "core.ignoreStat hides edits to tracked files, so they are not published; unset it, and run"
    " `git ls-files -z | git update-index -z --no-assume-unchanged --stdin`"
)


class ClonePublisher:
    """Its actor decides when. Windows may be recorded while a publication waits for the remote."""

    def __init__(
        self,
        local: LocalBranch,
        work_tree: WorkTree,
        destination: Destination,
        secrets: LocalSecrets,
        policy: Policy,
        *,
        remote: str | None,
        verify: bool,
    ) -> None:
        self._local = local
        self._work_tree = work_tree
        self._policy = policy
        self._remote = remote
        self._verify = verify
        self._destination = destination
        self._secrets = secrets
        self._recorder = Recorder(local, work_tree, Hooks(local.clone, verify=verify), policy)
        self._interrupted = False  # by the user's Git
        self.upkeep = Upkeep(local.clone)
        self._other_urls = OtherPushUrls(local, verify=verify)
        self._ignores_stat = False

    def publish(self, job: Job, threads: Threads) -> bool:
        """Return whether the remote was pushed to."""
        races = Races()
        try:
            while True:
                try:
                    return self._commit_and_exchange(job, threads)
                except Overtaken as error:
                    races.lose(error)
        except Exception:
            self.upkeep.sweep()
            raise

    def record(self, through: int, stored: Future[None] | None) -> None:
        self._interrupted = False
        if stored is not None:
            stored.result()
        try:
            with self._holding(WorkClass.INTERACTIVE):
                self._recorder.record(through, WorkClass.INTERACTIVE)
        finally:
            self._tidy(WorkClass.INTERACTIVE)

    def check(self, submission: Submission) -> None:
        if submission.kind is not Kind.SAVE:
            raise InvalidInput(f"target {self._policy.target} is a clone; edit its files instead")
        # The files are not read meanwhile, so the open window holds earlier edits.
        if reason := self._local.clone.suspension(self._local.backlog.name):
            raise InvalidInput(
                f"nothing is saved while {reason}; use `git commit`, or save again afterwards"
            )

    def may_resume(self) -> bool:
        """Whether local work has had to wait. It needs neither a poll nor the remote."""
        return bool(self._interrupted or self._local.undone or self._work_tree.has_released_files())

    def look_ahead(self, work: WorkClass) -> None:
        """Find what will hold the push, for a dry run too. Needs the exclusive hold."""
        local = self._local
        if self._secrets.exist():
            with suppress(InvalidInput):  # the publication reports it
                upstream = local.clone.upstream(local.backlog.name, self._remote)
                tip = local.clone.tip(upstream.tracking_ref) if upstream else local.head
                self._secrets.review(local.head, tip, work)

    def foresee_retraction(self, work: WorkClass) -> dict[bytes, str | None]:
        """For a dry run: what a sync would take out before its push."""
        local = self._local
        with suppress(InvalidInput, Suspended), local.exclusive(work):  # the scan reports these
            if upstream := local.clone.upstream(local.backlog.name, self._remote):
                tip = local.clone.tip(upstream.tracking_ref)
                return self._work_tree.foresee_retraction(tip, work)
        return {}

    def holds(self) -> list[str]:
        troubles = [
            *self._work_tree.holds(),
            *self._other_urls.troubles.values(),
            *self._secrets.troubles,
        ]
        return [*troubles, _IGNORE_STAT] if self._ignores_stat else troubles

    @contextmanager
    def _holding(self, work: WorkClass) -> Iterator[None]:
        try:
            with self._local.exclusive(work):
                yield
        except Suspended:
            self._interrupted = True
            raise

    def _commit_and_exchange(self, job: Job, threads: Threads) -> bool:
        local, work = self._local, job.work
        if job.stored is not None:
            job.stored.result()
        self._ignores_stat = is_true(local.clone.config(work).get("core.ignorestat", ""))
        held: BranchworkerError | None = None
        with self._holding(work):
            built_on, made = local.head, []
            try:
                made = self._recorder.record(job.through, work)
            except (HookRefused, SigningFailed) as error:
                held = error  # what is committed already can still go, and changes still come
            head, recorded = local.head, local.recorded_through
        tidied = threads.submit(self._tidy, work)  # a large index takes as long as the push
        commits: list[Commit] = []
        try:
            upstream = local.clone.upstream(local.backlog.name, self._remote)
            place = self._destination.settings(upstream)  # for the notices
            local.backlog.remote, local.backlog.remote_branch = place["url"], place["branch"]
            if upstream is not None:
                remote = UpstreamBranch(
                    local, upstream, self._destination, self._secrets, work, verify=self._verify
                )
                exchange = Exchange(local, self._work_tree, remote, self._policy, work)
                commits, recorded, refused = exchange.run(
                    head, recorded, built_on=built_on, made=made, fetch_first=job.failures > 0
                )
                head, held = remote.tip, held or refused
                self._secrets.review(head, head, work)
                if head is not None and not upstream.configured:
                    self._remember(upstream, work)
        finally:
            tidied.exception()
        self._settle(job.lease, head, recorded, commits if upstream else None)
        self._destination.confirm(upstream, local.backlog)
        tidied.result()
        self._other_urls.update(upstream, head, work)
        if held is not None:
            raise held
        return bool(commits)

    def _tidy(self, work: WorkClass) -> None:
        with self._holding(work):
            self._recorder.tidy(work)

    def _settle(
        self, lease: Lease, tip: str | None, through: int, commits: list[Commit] | None
    ) -> None:
        backlog = self._local.backlog
        recorded = self._local.journal.open_attempts(backlog.id)
        spent = [it for it in recorded if it.in_clone and it.verdicts[-1].last <= through]
        if spent or commits or tip not in (None, backlog.confirmed_tip):
            verdicts = [verdict for attempt in spent for verdict in attempt.verdicts]
            tip, pushed = tip or backlog.confirmed_tip, commits is not None
            backlog.settle(lease, verdicts, tip, spent, commits=commits, pushed=pushed).result()

    def _remember(self, upstream: Upstream, work: WorkClass) -> None:
        section = f"branch.{self._local.backlog.name}"
        for key, value in (("remote", upstream.remote), ("merge", f"refs/heads/{upstream.branch}")):
            self._local.clone.git(["config", f"{section}.{key}", value], work)
