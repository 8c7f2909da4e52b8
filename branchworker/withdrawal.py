"""Discarding a target's unpublished work, and moving it to the target's present branch."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from sqlite3 import Connection

from branchworker.admission import WorkClass
from branchworker.events.errors import InvalidInput, NotPublished, cause_of
from branchworker.events.outcomes import Outcome
from branchworker.registry import Registry
from branchworker.workers.backlog import Job
from branchworker.workers.branch import Branch
from branchworker.workers.journal import attempts, catalog, intake, withdrawal
from branchworker.workers.journal.catalog import BranchRecord, TargetRecord
from branchworker.workers.journal.withdrawal import Work
from branchworker.workers.submissions import Accepted


class InDoubt(NotPublished):
    pass


class Withdrawals:
    """`since` leaves out the receipts up to it. Each call returns the number of edits."""

    def __init__(
        self,
        registry: Registry,
        registry_lock: AbstractContextManager[object],
        erase: Callable[[str], None],
    ) -> None:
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
            if work := withdrawal.of_target(db, branch.id, name, since):
                self._erase(branch.remote)
            return work, withdrawal.discard(db, branch.id, work, context.clock.wall())

        with self._at_rest(branch, force=force) as worker:
            work, outcomes = context.journal.write(discard).result()
            if worker is not None:
                worker.gate.release({name: _cost(work)})
        context.receipts.announce(outcomes)
        return sum(it.items for it in work)

    def move(self, source: BranchRecord, target: TargetRecord, since: int, *, force: bool) -> int:
        policy, branch, clock = target.policy, target.branch, self._context.clock
        name = policy.target

        def move(db: Connection) -> tuple[list[Work], list[Accepted]]:
            if catalog.branch(db, branch).is_clone:
                raise InvalidInput(f"{name} is a clone now, which takes only its own files")
            if work := withdrawal.of_target(db, source.id, name, since):
                withdrawal.move(db, source.id, work, branch, policy)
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
            work, _ = self._context.journal.write(move, then=announce).result()
            if worker is not None:
                worker.gate.release({name: _cost(work)})
        self._context.journal.catch_up()
        return sum(it.items for it in work)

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
        cause = "its credential is not at hand"
        if publisher is not None:
            ended: Future[Exception | None] = Future()
            job = Job(
                through=2**63 - 1,
                stored=None,
                failures=0,
                work=WorkClass.INTERACTIVE,
                finish=lambda error, _: ended.set_result(error),
                only_resolves=True,
            )
            publisher.publish(job)
            if (error := ended.result()) is None:
                return
            cause = cause_of(error).rstrip(".")
        if not force:
            raise InDoubt(
                f"a push to {branch.name} of {branch.settings['url']} may have landed, and the"
                f" remote cannot be asked: {cause}. Nothing was changed; try again, or force it"
            )


def _cost(work: list[Work]) -> int:
    return sum(it.cost for it in work)
