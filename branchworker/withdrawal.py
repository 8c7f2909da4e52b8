"""Discarding a target's unpublished work, and moving it to the target's present branch."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from sqlite3 import Connection

from branchworker.admission import WorkClass
from branchworker.events.durations import spoken
from branchworker.events.errors import InvalidInput, NotPublished, cause_of
from branchworker.events.outcomes import Outcome
from branchworker.reads.reader import Reader
from branchworker.reads.sources import MirrorSource
from branchworker.registry import Registry
from branchworker.workers.backlog import Job
from branchworker.workers.branch import Branch
from branchworker.workers.journal import attempts, catalog, intake, withdrawal
from branchworker.workers.journal.catalog import BranchRecord, TargetRecord
from branchworker.workers.journal.database import sequence_range
from branchworker.workers.journal.withdrawal import EVERY_PATH, Work
from branchworker.workers.publishing.lane import MirrorPublisher
from branchworker.workers.submissions import Accepted

_LATEST_LANDING = 600.0  # seconds for which a remote may go on with a push that we gave up


class InDoubt(NotPublished):
    pass


class Withdrawals:
    """`since` leaves out the receipts up to it. Each call returns the number of edits."""

    def __init__(
        self,
        registry: Registry,
        registry_lock: AbstractContextManager[object],
        reader: Reader,
        erase: Callable[[str], None],
    ) -> None:
        self._reader = reader
        self._erase = erase
        self._registry = registry
        self._registry_lock = registry_lock
        self._context = registry.context

    def branches(self, name: str, since: int) -> list[BranchRecord]:
        """Where a target has work to withdraw."""
        with self._context.journal.read() as db:
            awaited = [
                catalog.branch(db, it) for it in catalog.branches_awaited_by(db, name, since)
            ]
        if awaited and all(it.is_clone for it in awaited):
            raise InvalidInput(f"{name} is a clone, so change its files and commits with Git")
        return [it for it in awaited if not it.is_clone]

    def discard(self, branch: BranchRecord, name: str, since: int, *, force: bool) -> int:
        context = self._context

        def discard(db: Connection) -> tuple[list[Work], list[tuple[int, Outcome]]]:
            latest = withdrawal.of_target(db, branch.id, name, max([since, *receipts]))
            for forget in withdrawal.forgetting(branch.id, latest):
                forget(db)
            if work := [*known, *latest]:
                self._erase(branch.remote)
            return work, withdrawal.discard(db, branch.id, work, context.clock.wall())

        with self._at_rest(branch, force=force) as worker:
            with context.journal.read() as db:  # beforehand, since it may be a great deal
                known = withdrawal.of_target(db, branch.id, name, since)
            receipts = [it.receipt for it in known]
            context.journal.write_in_turn(withdrawal.forgetting(branch.id, known)).result()
            work, outcomes = context.journal.write(
                discard, then=lambda _: context.journal.sweep()
            ).result()
            if worker is not None:
                worker.gate.release({name: _cost(work)})
        context.receipts.announce(outcomes)
        return sum(it.items for it in work)

    def move(self, source: BranchRecord, target: TargetRecord, since: int, *, force: bool) -> int:
        policy, branch, clock = target.policy, target.branch, self._context.clock
        name = policy.target

        def move(db: Connection) -> tuple[list[Work], list[Accepted]]:
            if work := withdrawal.of_target(db, source.id, name, since):
                waiting = withdrawal.waiting_changes(db, branch, policy, work[0].receipt)
                withdrawal.move(db, source.id, work, branch, policy, changed_at | waiting)
            moved = {it.receipt: it for it in work}
            unclosed = intake.recover(db, branch, clock.now(), clock.wall()).unclosed
            return work, [
                it._replace(cost=moved[it.receipt].cost, at=clock.now())
                for it in unclosed
                if it.receipt in moved
            ]

        def announce(result: Future[tuple[list[Work], list[Accepted]]]) -> None:
            if result.exception() is None and (destination := self._registry.worker(branch)):
                for accepted in result.result()[1]:
                    destination.gate.release({name: -accepted.cost})
                    destination.tell(accepted)

        with self._at_rest(source, force=force) as worker:
            changed_at = self._changes_since(source, target, since)
            work, _ = self._context.journal.write(move, then=announce).result()
            if worker is not None:
                worker.gate.release({name: _cost(work)})
        self._context.journal.catch_up()
        return sum(it.items for it in work)

    def _changes_since(
        self, source: BranchRecord, target: TargetRecord, since: int
    ) -> dict[bytes, float]:
        """At the target's present place. The journal goes first, so no settlement is missed."""
        policy, context = target.policy, self._context
        with context.journal.read() as db:
            if not (work := withdrawal.of_target(db, source.id, policy.target, since)):
                return {}
            waiting = withdrawal.waiting_changes(db, target.branch, policy, work[0].receipt)
        with self._reader.source(target.branch).in_use() as present:
            if not isinstance(present, MirrorSource):
                raise InvalidInput(
                    f"{policy.target} is a clone now, which takes only its own files"
                )
            published = present.last_changes(min(it.accepted_at for it in work), context.committer)
        own = {path: date for path, date in published.items() if path.startswith(policy.prefix)}
        # Which of a backup's edits those changes have already replaced or undone cannot be told.
        if own and work[0].last <= source.restored_through:
            own[EVERY_PATH] = max(own.values())
        return own | waiting

    @contextmanager
    def _at_rest(self, branch: BranchRecord, *, force: bool) -> Iterator[Branch | None]:
        """Nothing publishes the branch, and what its earlier pushes did is known."""
        with self._registry_lock:
            if (worker := self._registry.worker(branch.id)) is None:
                self._resolve_doubt(branch, force=force)
                yield None
                return
        with worker.halted():
            self._resolve_doubt(branch, force=force)
            yield worker

    def _resolve_doubt(self, branch: BranchRecord, *, force: bool) -> None:
        with self._context.journal.read() as db:
            if not attempts.any_in_doubt(db, branch.id):
                return
            publisher = self._registry.publisher_of(catalog.branch(db, branch.id))
        if (cause := self._doubt(branch, publisher)) is not None and not force:
            raise InDoubt(
                f"a push to {branch.name} of {branch.settings['url']} may have landed, or may yet:"
                f" {cause}. Nothing was changed; try again, or force it"
            )

    def _doubt(self, branch: BranchRecord, publisher: MirrorPublisher | None) -> str | None:
        """Why what became of the earlier pushes is still not known, after asking the remote."""
        if publisher is None:
            return "the remote's credential is not at hand"
        ended: Future[Exception | None] = Future()
        job = Job(
            through=sequence_range(branch.id)[1],
            stored=None,
            failures=0,
            work=WorkClass.INTERACTIVE,
            finish=lambda error, _: ended.set_result(error),
            only_resolves=True,
        )
        publisher.publish(job)
        if (error := ended.result()) is not None:
            return cause_of(error).rstrip(".")
        if self._context.clock.now() < publisher.position.stalled_at + _LATEST_LANDING:
            with self._context.journal.read() as db:
                if attempts.any_in_doubt(db, branch.id):
                    return f"it timed out less than {spoken(_LATEST_LANDING)} ago"
        return None


def _cost(work: list[Work]) -> int:
    return sum(it.cost for it in work)
