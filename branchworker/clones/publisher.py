"""A clone's side of the branch worker: commit locally, then exchange with the upstream."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from branchworker.admission import Threads, WorkClass
from branchworker.clones.copies import Copies
from branchworker.clones.deferring import FilesHeld
from branchworker.clones.destination import Destination
from branchworker.clones.exchange import Exchange
from branchworker.clones.hooks import HookRefused, Hooks
from branchworker.clones.ledger import Ledger, Overtaken, Suspended
from branchworker.clones.local_secrets import LocalSecrets
from branchworker.clones.recorder import Recorder
from branchworker.clones.routing import Upstream
from branchworker.clones.upkeep import Upkeep
from branchworker.clones.worktree import WorkTree
from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.events.outcomes import Commit
from branchworker.workers.backlog import Job
from branchworker.workers.branch import Branch
from branchworker.workers.commits.sealing import SigningFailed
from branchworker.workers.journal.leases import Lease
from branchworker.workers.publishing.publication import MOST_RACES
from branchworker.workers.repository import is_true
from branchworker.workers.submissions import Policy

_IGNORE_STAT = (
    "core.ignoreStat hides edits to tracked files, so they are not published; unset it, and run"
    " `git ls-files -z | git update-index -z --no-assume-unchanged --stdin`"
)


class ClonePublisher:
    two_way = True

    def __init__(
        self,
        ledger: Ledger,
        work_tree: WorkTree,
        destination: Destination,
        secrets: LocalSecrets,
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
        self._destination = destination
        self._secrets = secrets
        self._recorder = Recorder(ledger, work_tree, Hooks(ledger.clone, verify=verify), policy)
        self._through = 0  # the newest closed window
        self._interrupted = False  # by the user's Git
        # Two threads, so that windows are committed while a push hangs.
        self._local = Threads(1, "branchworker-commit")
        self._network = Threads(1, "branchworker-sync")
        self._upkeep = Upkeep(ledger.clone)
        self._copies = Copies(ledger, verify=verify)
        self._ignores_stat = False
        self._has_published = False
        self._held = False  # the last publication failed for something that an edit may mend

    def publish(self, job: Job) -> None:
        self._network.submit(self._publish, job)

    def record(self, through: int, stored: Future[None] | None) -> None:
        self._local.submit(self._record_early, through, stored)

    def check_may_save(self) -> None:
        """The files are not read meanwhile, so the open window holds earlier edits."""
        if reason := self._ledger.clone.suspension(self._ledger.backlog.name):
            raise InvalidInput(
                f"nothing is saved while {reason}; use `git commit`, or save again afterwards"
            )

    def resume(self) -> None:
        """Go on with local work that had to wait. It needs neither a poll nor the remote."""
        if self._interrupted or self._ledger.undone or self._work_tree.has_released_files():
            self._interrupted = False
            with suppress(RuntimeError):  # closed meanwhile
                self.record(self._through, None)

    def look_ahead(self, work: WorkClass) -> None:
        """Find what will hold the push, for a dry run too. Needs the ledger's exclusive hold."""
        ledger = self._ledger
        if self._secrets.exist():
            with suppress(InvalidInput):  # the publication reports it
                upstream = ledger.clone.upstream(ledger.backlog.name, self._remote)
                tip = ledger.clone.tip(upstream.tracking_ref) if upstream else ledger.head
                self._secrets.review(ledger.head, tip, work)

    def holds(self) -> list[str]:
        troubles = [
            *self._work_tree.holds(),
            *self._copies.troubles.values(),
            *self._secrets.troubles,
        ]
        return [*troubles, _IGNORE_STAT] if self._ignores_stat else troubles

    def wait_until_idle(self) -> None:
        for thread in (self._network, self._local):
            thread.submit(lambda: None).result()
        self._upkeep.request().result()

    def close(self) -> None:
        self._network.close()
        self._local.close()
        self._upkeep.close()

    def _record_early(self, through: int, stored: Future[None] | None) -> None:
        with suppress(BranchworkerError):  # the next publication meets it again, and reports it
            self._await_window(through, stored)
            try:
                with self._holding(WorkClass.INTERACTIVE):
                    self._recorder.record(through, WorkClass.INTERACTIVE)
            finally:
                self._tidy(WorkClass.INTERACTIVE)
            self._upkeep.request()
            if self.branch is not None and self._held:
                self.branch.sync(WorkClass.INTERACTIVE, at_once=True)  # what held it is over

    def _await_window(self, through: int, stored: Future[None] | None) -> None:
        if stored is not None:
            stored.result()
        self._through = max(self._through, through)

    @contextmanager
    def _holding(self, work: WorkClass) -> Iterator[None]:
        try:
            with self._ledger.exclusive(work):
                yield
        except Suspended:
            self._interrupted = True
            raise

    def _publish(self, job: Job) -> None:
        try:
            pushed = self._outlasting_races(job)
        except Exception as error:
            self._held = isinstance(error, FilesHeld | HookRefused | SigningFailed | Suspended)
            self._upkeep.sweep()
            self._upkeep.request()
            job.finish(error, False)
            return
        self._held = False
        upkeep = self._upkeep.request()
        if not self._has_published:  # a one-off sync would end before it was ever done
            self._has_published = True
            upkeep.exception()
        job.finish(None, pushed)

    def _outlasting_races(self, job: Job) -> bool:
        for _ in range(MOST_RACES):
            with suppress(Overtaken):
                return self._commit_and_exchange(job)
        return self._commit_and_exchange(job)

    def _commit_and_exchange(self, job: Job) -> bool:
        ledger, work = self._ledger, job.work
        self._await_window(job.through, job.stored)
        self._ignores_stat = is_true(ledger.clone.config(work).get("core.ignorestat", ""))
        held: BranchworkerError | None = None
        with self._holding(work):
            built_on, made = ledger.head, []
            try:
                made = self._recorder.record(job.through, work)
            except (HookRefused, SigningFailed) as error:
                held = error  # what is committed already can still go, and changes still come
            head, recorded = ledger.head, ledger.recorded_through
        tidied = self._local.submit(self._tidy, work)  # a large index takes as long as the push
        commits: list[Commit] = []
        try:
            upstream = ledger.clone.upstream(ledger.backlog.name, self._remote)
            place = self._destination.settings(upstream)  # for the notices
            ledger.backlog.remote, ledger.backlog.remote_branch = place["url"], place["branch"]
            if upstream is not None:
                exchange = Exchange(
                    ledger, self._work_tree, upstream, self._destination, self._secrets,
                    self._policy, work, verify=self._verify,
                )  # fmt: skip
                commits = exchange.run(
                    head, recorded, built_on=built_on, made=made, fetch_first=job.failures > 0
                )
                head, recorded = exchange.tip, exchange.covered_through
                held = held or exchange.held
                self._secrets.review(head, head, work)
                if head is not None and not upstream.configured:
                    self._remember(upstream, work)
        finally:
            tidied.exception()
        self._settle(job.lease, head, recorded, commits if upstream else None)
        self._destination.confirm(upstream, ledger.backlog)
        tidied.result()
        self._copies.update(upstream, head, work)
        if held is not None:
            raise held
        return bool(commits)

    def _tidy(self, work: WorkClass) -> None:
        with self._holding(work):
            self._recorder.tidy(work)

    def _settle(
        self, lease: Lease, tip: str | None, through: int, commits: list[Commit] | None
    ) -> None:
        backlog = self._ledger.backlog
        recorded = self._ledger.journal.open_attempts(backlog.id)
        spent = [it for it in recorded if it.in_clone and it.verdicts[-1].last <= through]
        if spent or commits or tip not in (None, backlog.confirmed_tip):
            verdicts = [verdict for attempt in spent for verdict in attempt.verdicts]
            tip, pushed = tip or backlog.confirmed_tip, commits is not None
            backlog.settle(lease, verdicts, tip, spent, commits=commits, pushed=pushed).result()

    def _remember(self, upstream: Upstream, work: WorkClass) -> None:
        section = f"branch.{self._ledger.backlog.name}"
        for key, value in (("remote", upstream.remote), ("merge", f"refs/heads/{upstream.branch}")):
            self._ledger.clone.git(["config", f"{section}.{key}", value], work)
