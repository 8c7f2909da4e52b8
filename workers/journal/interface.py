"""Every way to change the journal, by name. Each returns at once, with a Future.

A change that is not `durable` survives a crash of the process but maybe not of the machine, until
the next durable one. One that is `held` takes a lease, and fails with Overruled once that is lost.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from branchworker.events.errors import StateError, TooLarge
from branchworker.workers.journal import (
    appends,
    attempts,
    baseline,
    catalog,
    clones,
    copies,
    coverage,
    definitions,
    erasures,
    expiry,
    feed,
    hidden,
    large_calls,
    leases,
    pending,
    postgres,
    receipts,
    refused,
    relocation,
    settlement,
    uses,
    versions,
    withdrawal,
)
from branchworker.workers.journal.appends import Appended, Call, Repeated
from branchworker.workers.journal.baseline import BaselineChange, FolderRecord
from branchworker.workers.journal.bulk import ROWS_PER_SLICE
from branchworker.workers.journal.catalog import BranchRecord, Place
from branchworker.workers.journal.engine import Engine, Follower
from branchworker.workers.journal.erasures import ErasureRequest
from branchworker.workers.journal.leases import Lease, Why
from branchworker.workers.journal.queries import JournalReader, Snapshot
from branchworker.workers.journal.settlement import Confirmation, Settlement
from branchworker.workers.journal.sql import Connection
from branchworker.workers.journal.sqlite.database import Database
from branchworker.workers.journal.steps import Steps, drive
from branchworker.workers.journal.uses import Use
from branchworker.workers.journal.writer import Operation
from branchworker.workers.rules import Closed
from branchworker.workers.submissions import Policy, Submission

P = ParamSpec("P")
T = TypeVar("T")

Objection = Callable[[Snapshot], None]
"""Sees the journal just before a call's edits, and raises to keep them out."""


def command(
    run: Callable[Concatenate[Connection, P], T], *, durable: bool = True
) -> Callable[Concatenate["Journal", P], Future[T]]:
    def named(self: "Journal", /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._write(lambda db: run(db, *args, **kwargs), durable=durable)

    return named


def held(
    run: Callable[Concatenate[Connection, int, P], T], *, durable: bool = True, told: bool = False
) -> Callable[Concatenate["Journal", Lease, P], Future[T]]:
    """With `told`, every member hears that the branch has changed."""

    def named(self: "Journal", lease: Lease, /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        def fenced(db: Connection) -> T:
            leases.check(db, lease)
            return run(db, lease.branch, *args, **kwargs)

        return self._write(fenced, *(lease.branch,) * told, durable=durable)

    return named


class Journal(JournalReader):
    """One member's access. Its changes are made in the order in which they were queued."""

    def __init__(self, state_dir: Path, database: str | None = None) -> None:
        super().__init__(state_dir, database)
        self.is_remote = database is not None  # so a read may take a while
        self.on_trial: dict[str, bool] = {}  # targets that may go back, and whether they have moved
        self._in_steps: set[Future[Any]] = set()
        self._uses: dict[str, Use] = {}
        self._ousted: set[str] = set()  # targets whose use could not be put back
        self._large_calls: set[object] = set()
        opened = Database(state_dir) if database is None else postgres.join(state_dir, database)
        self._engine = Engine(opened, self._catch_up_after_absence)
        self._reading = opened.reading
        self.members = self._engine.members
        self.longest_name = opened.longest_name

    # Branches and targets
    register_policy = command(catalog.register_policy)
    set_settings = command(catalog.set_settings, durable=False)
    forget_target = command(catalog.forget_target)
    forget_progress = command(catalog.forget_progress)
    store_definitions = command(definitions.store)
    adopt_definitions = command(definitions.adopt)

    def join(self, place: Place, draft: Policy) -> Future[tuple[BranchRecord, Policy]]:
        members = self.members

        def join(db: Connection) -> tuple[BranchRecord, Policy]:
            use, policy = catalog.join(db, place, draft, members, self.on_trial)
            if members.peers:
                leases.ask_if_fitter(db, use.branch, members)
                feed.post_changes(db, members.own, [use.branch])
            joined.append(use)
            return catalog.branch(db, use.branch), policy

        def note(_: object) -> None:
            if self.is_remote:
                self._uses[draft.target] = joined[-1]
                self._ousted.discard(draft.target)

        joined: list[Use] = []
        return self._write(join, durable=False, then=note)

    def leave(self, branch: int, name: str, *, forget: bool) -> Future[None]:
        self._uses.pop(name, None)
        leave = partial(catalog.leave, name=name, members=self.members, forget=forget)
        return self._write(leave, branch, durable=forget)

    def revoke_uses(self, name: str) -> Future[list[Use]]:
        return self._write(lambda db: uses.revoke(db, name, self.members.own), durable=False)

    def reinstate_uses(self, revoked: Sequence[Use], revision: int) -> Future[None]:
        """Unless the definitions have changed since `revision`, and perhaps ended them."""

        def reinstate(db: Connection) -> None:
            if definitions.revision(db) == revision:
                uses.reinstate(db, revoked, self.members)

        return self._write(reinstate, durable=False)

    def set_suspended(self, branch: int, suspended: bool) -> Future[None]:
        return self._write(lambda db: catalog.set_suspended(db, branch, suspended), branch)

    # Calls
    def append(
        self,
        branch: int,
        submission: Submission,
        wall: Callable[[], float],
        *,
        objection: Objection | None = None,
        scanned: BaselineChange | None = None,
        retried: int | None = None,
    ) -> Future[Appended | Repeated]:
        """What a folder has `scanned`, and the end of a `retried` write, stand or fall with it."""

        def store(db: Connection, stage: large_calls.Stage | None = None) -> Appended | Repeated:
            if (earlier := appends.find_duplicate(db, submission)) is not None:
                return earlier
            if objection is not None:
                objection(Snapshot(db))
            if scanned is not None:
                baseline.apply(db, scanned)
            if retried is not None:
                refused.take_back(db, retried)
            return Call(branch, submission, wall, stage and large_calls.reveal(db, stage))(db)

        if not large_calls.is_needed(submission):
            if objection is None and scanned is None and retried is None:
                call: Any = Call(branch, submission, wall)  # the writer joins it with others
                return self._write(call, branch)
            return self._write(store, branch)
        self._large_calls.add(store)
        stored = self._in_turn(
            large_calls.store(self._write, self.members.own, branch, submission, store)
        )
        stored.add_done_callback(lambda _: self._large_calls.discard(store))
        stored.add_done_callback(lambda _: self._sweep())
        return stored

    def check_takes(self, submission: Submission) -> None:
        if (target := submission.policy.target) in self._ousted:
            raise StateError(
                f"another replica took the place of target {target} while this one was out of"
                " touch; remove the target and add it again"
            )
        if (longest := self.longest_name) is not None:
            names = [(submission.key or "").encode(), *(edit.path for edit in submission.edits)]
            if max(map(len, names)) > longest:
                raise TooLarge(f"on PostgreSQL, a path or a key has at most {longest:,} bytes")

    # Leases
    def take_lease(
        self, branch: int, why: Why, done: Future[Lease | None] | None = None
    ) -> Future[Lease | None]:
        """Callbacks that `done` already has are sure to run on the writer's thread."""
        take = partial(leases.take, branch=branch, members=self.members, why=why)
        return self._write(take, branch, durable=False, done=done)

    def release_lease(self, branch: int) -> Future[None]:
        release = partial(leases.release, branch=branch, member=self.members.own)
        return self._write(release, branch, durable=False)

    def ask_flush(self, branch: int) -> Future[int]:
        return self._write(partial(leases.ask_flush, branch=branch), branch, durable=False)

    answer_flush = held(leases.answer_flush, durable=False, told=True)

    # What a branch's actor decides
    set_health = held(catalog.set_health, durable=False, told=True)
    expire_saves = held(receipts.settle_without_window, told=True)
    _store_windows = held(pending.store_closed, durable=False)

    def store_windows(
        self,
        lease: Lease,
        after: int,
        closed: Sequence[Closed],
        now: float,
        wall: float,
        earlier: Future[None] | None,
    ) -> Future[None]:
        """Behind the `earlier` ones. The attempt that publishes them makes them durable."""

        def store(after: int) -> Steps[None]:
            if earlier in self._in_steps:
                yield earlier
            for start in range(0, len(closed), ROWS_PER_SLICE):
                part = closed[start : start + ROWS_PER_SLICE]
                yield self._store_windows(lease, after, part, now, wall)
                after = part[-1].last

        if len(closed) <= ROWS_PER_SLICE and earlier not in self._in_steps:
            return self._store_windows(lease, after, closed, now, wall)
        return self._in_turn(store(after))

    # Publication
    record_push = held(attempts.record_push)
    end_push = held(attempts.end_push, durable=False)
    forget_attempts = held(attempts.forget, durable=False)
    mark_repeats = held(pending.mark_repeats)

    def settle(
        self, lease: Lease, confirmation: Confirmation, then: Callable[[Settlement], None]
    ) -> Future[Settlement]:
        """For many edits it blocks a while. `then` runs before anybody hears of the change."""
        branch = lease.branch
        with self._reading() as db:
            ahead, keeping = coverage.take_ahead(db, branch, confirmation.verdicts, confirmation.at)
        self._each(keeping).result()

        def store(db: Connection) -> Settlement:
            leases.check(db, lease)
            return settlement.settle(db, branch, confirmation, ahead)

        settled = self._write(store, branch, then=then)
        if ahead is not None:
            self._sweep()
        return settled

    # Withdrawing work. Nothing may publish the branch meanwhile.
    def discard_work(self, lease: Lease, target: str, since: int, now: float) -> int:
        """Blocks, and returns the number of edits."""
        branch = lease.branch
        known = self.work_of(branch, target, since)  # beforehand, since it may be a great deal
        self._each(withdrawal.forgetting(branch, known)).result()

        def discard(db: Connection) -> int:
            leases.check(db, lease)
            after = max([since, *(it.receipt for it in known)])
            return withdrawal.discard(db, branch, target, known, after, now)

        discarded = self._write(discard, branch)
        self._sweep()
        return discarded.result()

    def move_work(
        self, lease: Lease, to: int, policy: Policy, since: int, changed_at: Mapping[bytes, float]
    ) -> Future[int]:
        def move(db: Connection) -> int:
            leases.check(db, lease)
            return withdrawal.move(db, lease.branch, to, policy, since, changed_at)

        return self._write(move, lease.branch, to)

    # Refused writes, kept versions and conflict copies
    discard_refused = command(refused.discard_for_good)
    forget_preconditions = command(refused.forget_preconditions, durable=False)
    note_read = command(versions.note_read, durable=False)
    remember_copies = command(copies.remember)
    note_copies = command(copies.note)
    forget_copies = command(copies.forget)

    # Folders and clones
    def register_folder(
        self, root: bytes, branch: int, prefix: bytes, target: str
    ) -> Future[FolderRecord]:
        place = (root, branch, prefix, target)
        return self._write(lambda db: baseline.register(db, *place, self.members))

    change_baseline = command(baseline.apply)
    note_baseline = command(baseline.apply, durable=False)
    reset_baseline = command(baseline.reset)
    retract_files = command(baseline.retract)
    retract_unjudged = command(baseline.retract_unjudged)
    move_folder = command(relocation.move_folder)
    move_state = command(relocation.move_state)
    set_origins = command(clones.set_origins)
    begin_move = command(clones.begin_move)
    end_move = command(clones.end_move, durable=False)
    follow_head = command(clones.follow_head)
    set_policy = command(pending.set_policy)

    # Housekeeping
    note_mirror_retired = command(erasures.note_retired, durable=False)
    forget_erasures = command(erasures.forget, durable=False)

    def erasure_requests(self) -> list[ErasureRequest]:
        return self.erasure_requests_of(self.members.home)

    def scrub(self, is_idle: bool, is_stopping: Callable[[], bool]) -> bool:
        """Blocks while it removes the traces of deleted rows. False if that has to be repeated."""
        return self._engine.database.scrub(self._write, is_idle, is_stopping)

    def expire(self, horizon: float) -> Future[None]:
        """`catch_up` does not wait for this."""

        def expire(after: int | None) -> Steps[None]:
            while after is not None:
                step = partial(expiry.step, horizon=horizon, after=after, return_some_space=free)
                after = yield self._write(step, durable=False)

        free = self._engine.database.return_some_space
        return drive(expire(0))

    def clear_up_after_peers(self) -> None:
        self._write(partial(hidden.abandon, is_live=self.members.is_live), durable=False)
        self._write(partial(uses.abandon, members=self.members), durable=False)
        self._sweep()

    # This member
    def post_notice(self, notice: str) -> None:
        self._write(lambda db: feed.post_notice(db, self.members.own, notice), durable=False)

    def follow(self, follower: Follower) -> None:
        self._engine.follower = follower

    def catch_up(self, *, sliced: bool = True) -> None:
        """Wait until the follower knows of all that is queued here, or done by other members."""
        self._poll()
        if sliced and (changes := self._in_steps.copy()):
            wait(changes)
            self._poll()

    def check_in_place(self) -> None:
        """Raise StateError if a restart would not find what is written now."""
        if (error := self._engine.database.displacement()) is not None:
            raise error

    def check_in_reach(self) -> None:
        """Raise Unavailable while the database is known to be away."""
        self._engine.database.check_in_reach()

    @property
    def was_displaced(self) -> bool:
        """When it closed."""
        return self._engine.database.fate_at_close is not None

    def fate_of_unpublished(self) -> str:
        """A sentence for whoever is told that edits are left."""
        if (error := self._engine.database.displacement()) is not None:
            return f"That work is at risk: {error}"
        safe = f"Nothing is lost: the next run continues from {self._engine.database.location}"
        return self._engine.database.fate_at_close or safe

    def close(self) -> None:
        self._engine.close()

    def _write(
        self,
        run: Callable[[Connection], T],
        *branches: int,
        durable: bool = True,
        then: Callable[[T], object] | None = None,
        alone: bool = False,
        done: Future[T] | None = None,
    ) -> Future[T]:
        """Unless it raised, `run` may be called again, so it only touches SQL."""
        done = done or Future()
        done.set_running_or_notify_cancel()  # a caller who leaves does not take it back
        self._engine.writer.submit(Operation(run, done, durable, branches, then, alone))
        return done

    def _catch_up_after_absence(self) -> None:
        def restore(db: Connection) -> set[str]:
            if not self._large_calls:  # one that failed could not give up its rows
                hidden.abandon(db, self.members.is_live_peer)
            return uses.restore(db, list(self._uses.values()), self.members)

        def tell(ousted: set[str]) -> None:
            self._ousted = ousted
            if (follower := self._engine.follower) is not None:
                follower.came_back()

        self._write(restore, durable=False, then=tell)

    def _poll(self) -> None:
        self._engine.writer.call(partial(self._engine.poll, thorough=True)).exception()

    def _in_turn(self, steps: Steps[T]) -> Future[T]:
        self._in_steps.add(ended := drive(steps))
        ended.add_done_callback(self._in_steps.discard)
        return ended

    def _each(self, runs: Iterable[Callable[[Connection], object]]) -> Future[None]:
        def each() -> Steps[None]:
            for run in runs:
                yield self._write(run, durable=False)

        return drive(each())

    def _sweep(self) -> None:
        def sweep() -> Steps[None]:
            while (yield self._write(hidden.sweep, durable=False)):
                pass

        self._in_turn(sweep())
