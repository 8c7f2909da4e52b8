"""A clone's side of the branch worker: commit locally, then exchange with the upstream."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from loguru import logger

from branchworker.admission import WorkClass
from branchworker.clones.clone import Upstream
from branchworker.clones.exchange import Exchange
from branchworker.clones.hooks import HookRefused, Hooks
from branchworker.clones.ledger import Ledger
from branchworker.clones.recorder import Recorder
from branchworker.clones.worktree import WorkTree
from branchworker.events.errors import BranchworkerError
from branchworker.events.outcomes import Commit
from branchworker.workers.backlog import Job
from branchworker.workers.branch import Branch
from branchworker.workers.commits.sealing import SigningFailed
from branchworker.workers.journal import attempts
from branchworker.workers.submissions import Policy

_EXCHANGES_PER_GC = 100
# The runner turns automatic gc off, because it detaches; here it is admitted work.
_GC = ["-c", "gc.autoDetach=false", "-c", "gc.auto=2000", "gc", "--auto", "--quiet"]


class ClonePublisher:
    two_way = True

    def __init__(
        self,
        ledger: Ledger,
        work_tree: WorkTree,
        policy: Policy,
        *,
        remote: str | None,
        verify: bool,
    ) -> None:
        self.branch: Branch | None = None
        self._ledger = ledger
        self._work_tree = work_tree
        self._policy = policy
        self._remote = remote
        self._verify = verify
        self._hooks = Hooks(ledger.clone, verify=verify)
        self._recorder = Recorder(ledger, self._hooks)
        # Two threads, so that windows are committed while a push hangs.
        self._local = ThreadPoolExecutor(1, "branchworker-commit")
        self._network = ThreadPoolExecutor(1, "branchworker-sync")
        self._exchanges = 0

    def publish(self, job: Job) -> None:
        self._network.submit(self._publish, job)

    def record(self, through: int, stored: Future[None] | None) -> None:
        self._local.submit(self._record_early, through, stored)

    def wait_until_idle(self) -> None:
        for executor in (self._network, self._local):
            executor.submit(lambda: None).result()

    def close(self) -> None:
        self._network.shutdown()
        self._local.shutdown()

    def _record_early(self, through: int, stored: Future[None] | None) -> None:
        with suppress(BranchworkerError):  # the next publication meets it again, and reports it
            if stored is not None:
                stored.result()
            with self._ledger.exclusive(WorkClass.INTERACTIVE):
                self._recorder.record(through, WorkClass.INTERACTIVE)
            self._tidy(WorkClass.INTERACTIVE)
            if self.branch is not None and self.branch.health.error_kind == "local":
                self.branch.sync(WorkClass.INTERACTIVE, at_once=True)  # what held it is over

    def _publish(self, job: Job) -> None:
        try:
            pushed = self._commit_and_exchange(job)
        except Exception as error:
            job.finish(error, False)
            return
        job.finish(None, pushed)
        self._exchanges += 1
        if self._exchanges % _EXCHANGES_PER_GC == 0:
            self._collect_garbage()

    def _commit_and_exchange(self, job: Job) -> bool:
        ledger, work = self._ledger, job.work
        if job.stored is not None:
            job.stored.result()
        held: BranchworkerError | None = None
        with ledger.exclusive(work):
            try:
                self._recorder.record(job.through, work)
            except (HookRefused, SigningFailed) as error:
                held = error  # what is committed already can still go, and changes still come
            head, recorded = ledger.head, ledger.recorded_through
            upstream = ledger.clone.upstream(ledger.backlog.name, self._remote)
        tidied = self._local.submit(self._tidy, work)  # a large index takes as long as the push
        commits: list[Commit] = []
        try:
            if upstream is not None:
                exchange = Exchange(
                    ledger, self._work_tree, upstream, self._policy, work, verify=self._verify
                )
                commits = exchange.run(head, recorded, fetch_first=job.failures > 0)
                head, recorded = exchange.tip, exchange.covered_through
                if head is not None and not upstream.configured:
                    self._remember(upstream, work)
        finally:
            tidied.exception()
        self._settle(head, recorded, commits if upstream else None)
        tidied.result()
        if held is not None:
            raise held
        return bool(commits)

    def _tidy(self, work: WorkClass) -> None:
        recorder = self._recorder
        with self._ledger.exclusive(work):
            self._work_tree.update(work, recorder.touched)
            made_commits, recorder.made_commits, recorder.touched = (
                recorder.made_commits,
                False,
                set(),
            )
            if made_commits:
                self._hooks.after_commit(work)

    def _settle(self, tip: str | None, through: int, commits: list[Commit] | None) -> None:
        backlog = self._ledger.backlog
        with self._ledger.journal.read() as db:
            recorded = attempts.load(db, backlog.id)
        spent = [it for it in recorded if it.in_clone and it.verdicts[-1].last <= through]
        if spent or commits or tip not in (None, backlog.confirmed_tip):
            verdicts = [verdict for attempt in spent for verdict in attempt.verdicts]
            backlog.settle(verdicts, tip or backlog.confirmed_tip, spent, commits=commits).result()

    def _remember(self, upstream: Upstream, work: WorkClass) -> None:
        section = f"branch.{self._ledger.backlog.name}"
        for key, value in (("remote", upstream.remote), ("merge", f"refs/heads/{upstream.branch}")):
            self._ledger.clone.git(["config", f"{section}.{key}", value], work)

    def _collect_garbage(self) -> None:
        try:
            self._ledger.clone.git(_GC, WorkClass.LIFECYCLE)
        except BranchworkerError as error:
            logger.warning("Could not tidy {}: {}", self._ledger.clone.git_dir, error)
