"""Discarding a target's unpublished work, and moving it to the target's present branch."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from branchworker.admission import WorkClass
from branchworker.events.durations import spoken
from branchworker.events.errors import InvalidInput, NotPublished, cause_of
from branchworker.reads.reader import Reader
from branchworker.registry import Registry
from branchworker.workers.backlog import Job
from branchworker.workers.journal.catalog import BranchRecord, TargetRecord
from branchworker.workers.journal.leases import Lease
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.withdrawal import EVERY_PATH

_LATEST_LANDING = 600.0  # seconds for which a remote may go on with a push that nobody awaits


class InDoubt(NotPublished):
    pass


class Withdrawals:
    """`since` leaves out the receipts up to it. Each call returns the number of edits."""

    def __init__(self, registry: Registry, reader: Reader) -> None:
        self._reader = reader
        self._registry = registry
        self._context = registry.context
        self._journal = registry.context.journal

    def discard(self, name: str, since: int, *, force: bool) -> int:
        count = 0
        for branch in self._branches(name, since):
            with self._at_rest(branch, force=force) as lease:
                count += self._journal.discard_work(lease, name, since, self._context.clock.wall())
        return count

    def move(self, target: TargetRecord, since: int, *, force: bool) -> int:
        count, policy = 0, target.policy
        for source in self._branches(policy.target, since):
            if source.id != target.branch:
                with self._at_rest(source, force=force) as lease:
                    changed_at = self._changes_since(source, target, since)
                    moved = self._journal.move_work(lease, target.branch, policy, since, changed_at)
                    count += moved.result()
        return count

    def _branches(self, name: str, since: int) -> list[BranchRecord]:
        """Where a target has work to withdraw."""
        with self._journal.snapshot() as snapshot:
            awaited = list(map(snapshot.branch, snapshot.branches_awaited_by(name, since)))
        if awaited and all(it.is_clone for it in awaited):
            raise InvalidInput(f"{name} is a clone, so change its files and commits with Git")
        return [it for it in awaited if not it.is_clone]

    def _changes_since(
        self, source: BranchRecord, target: TargetRecord, since: int
    ) -> dict[bytes, float]:
        """At the target's present place. The journal goes first, so no settlement is missed."""
        policy = target.policy
        with self._journal.snapshot() as snapshot:
            if not (work := snapshot.work_of(source.id, policy.target, since)):
                return {}
            waiting = snapshot.waiting_changes(target.branch, policy, work[0].receipt)
        with self._reader.source(target.branch).in_use() as present:
            oldest = min(it.accepted_at for it in work)
            published = present.last_changes(oldest, self._context.committer)
        own = {path: date for path, date in published.items() if path.startswith(policy.prefix)}
        # Which of a backup's edits those changes have already replaced or undone cannot be told.
        if own and work[0].last <= source.restored_through:
            own[EVERY_PATH] = max(own.values())
        return own | waiting

    @contextmanager
    def _at_rest(self, branch: BranchRecord, *, force: bool) -> Iterator[Lease]:
        """No member publishes the branch, and what its earlier pushes did is known."""
        with self._registry.borrowing(branch.id) as lease:
            is_in_doubt = self._journal.push_in_doubt(branch.id) is not None
            if is_in_doubt and (cause := self._doubt(lease)) is not None and not force:
                raise InDoubt(
                    f"a push to {branch.name} of {branch.settings['url']} may have landed, or may"
                    f" yet: {cause}. Nothing was changed; try again, or force it"
                )
            yield lease

    def _doubt(self, lease: Lease) -> str | None:
        """Why what became of the earlier pushes is still not known, after asking the remote."""
        if (publisher := self._registry.publisher_of(self._journal.branch(lease.branch))) is None:
            return "the remote's credential is not at hand"
        ended: Future[Exception | None] = Future()
        job = Job(
            lease=lease,
            through=sequence_range(lease.branch)[1],
            stored=None,
            failures=0,
            work=WorkClass.INTERACTIVE,
            finish=lambda error, _: ended.set_result(error),
            only_resolves=True,
        )
        publisher.publish(job)
        if (error := ended.result()) is not None:
            return cause_of(error).rstrip(".")
        running_at = self._journal.push_in_doubt(lease.branch)
        if running_at and self._journal.members.has_silent_peer:
            return "the process that began it may be the one that is stopped"
        if running_at and self._context.clock.wall() < running_at + _LATEST_LANDING:
            return f"it was interrupted or timed out less than {spoken(_LATEST_LANDING)} ago"
        return None
