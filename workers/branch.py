"""A branch worker from the outside: intake, requests, and restarting its actor after a crash."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from sqlite3 import Connection

import pykka

from branchworker.admission import WorkClass, redact
from branchworker.events.errors import BranchworkerError, Closed, Paused, cause_of
from branchworker.events.notices import Crashed
from branchworker.events.outcomes import CloseReason
from branchworker.workers.actor import (
    BranchActor,
    Finished,
    Flush,
    Mail,
    Message,
    Settled,
    Sync,
    Tick,
    WhenIdle,
)
from branchworker.workers.backlog import Backlog, Job, Publisher
from branchworker.workers.clock import Timer
from branchworker.workers.gate import Gate
from branchworker.workers.journal import catalog, intake, staging
from branchworker.workers.journal.catalog import Health
from branchworker.workers.journal.intake import Recovered, Stored
from branchworker.workers.journal.receipts import Receipt
from branchworker.workers.journal.settlement import Settlement
from branchworker.workers.journal.staging import Stage
from branchworker.workers.submissions import Accepted, Submission

_PUSH_PATIENCE = 5.0
_INSTANT_RESTARTS = 3  # after these, a crash that keeps coming back waits between restarts


class Branch:
    """Safe to call from any thread."""

    def __init__(self, backlog: Backlog, publisher: Publisher, recovered: Recovered) -> None:
        self.backlog = backlog
        self.publisher = publisher
        self.health = Health()
        self._context = backlog.context
        self.gate = Gate(self._context.limits.backlog_budget, recovered.backlog)
        self._lock = threading.Condition()
        self._halting = threading.Lock()
        self._halted = False
        self._starts = 0  # only the newest snapshot may start an actor
        self._actor: pykka.ActorRef[BranchActor] | None = None
        self._requests: set[Flush | Sync | WhenIdle] = set()
        self._publishing = False
        self._stopped = False
        self._crashes = 0
        self._delayed_restart: Timer | None = None
        backlog.on_settled = self._settled
        backlog.inherited_through = recovered.last_seq
        self.set_health(Health(paused=recovered.paused))
        self._start_actor(recovered)

    @property
    def publishing(self) -> bool:
        return self._publishing

    def accept(
        self,
        submission: Submission,
        also: Callable[[Connection], None] | None = None,
        objection: Callable[[Connection], Exception | None] | None = None,
    ) -> Future[Receipt]:
        """Never blocks. The result is there once the edits are durable.

        `also` makes other changes to the journal that must stand or fall with these edits.
        `objection` sees the journal just before them, and gives the error that keeps them out.
        """
        context = self._context
        receipt: Future[Receipt] = Future()
        receipt.set_running_or_notify_cancel()  # a caller who leaves does not take it back
        target, cost = submission.policy.target, submission.cost

        branch, journal = self.backlog.id, context.journal

        def store(db: Connection, stage: Stage | None = None) -> Stored | Exception:
            if (earlier := intake.find_duplicate(db, submission)) is not None:
                return earlier
            if objection is not None and (error := objection(db)) is not None:
                return error
            placed = staging.reveal(db, stage) if stage else intake.place(db, branch, submission)
            stored = intake.store(db, branch, submission, placed, context.clock.wall())
            if also is not None:
                also(db)
            return stored

        def acknowledge(result: Future[Stored | Exception]) -> None:
            if isinstance(stored := result.exception() or result.result(), BaseException):
                self.gate.release({target: cost})
                receipt.set_exception(stored)
                return
            number, public_id, events = stored
            if events is None:
                self.gate.release({target: cost})
            else:
                self.tell(
                    Accepted(
                        number, submission.policy, submission.kind, submission.author,
                        submission.message, submission.prune, events, cost, context.clock.now(),
                        submission.unfinished,
                    )
                )  # fmt: skip
            receipt.set_result(context.receipts.issue(number, public_id, target))

        def proceed() -> None:
            if staging.is_needed(submission):
                staging.store(journal, branch, submission, store, then=acknowledge)
            else:
                journal.write(store, then=acknowledge)

        def refuse(refusal: BranchworkerError) -> None:
            try:
                receipt.set_result(self._redelivery(submission, refusal))
            except BranchworkerError as error:
                receipt.set_exception(error)

        # The window of a scan under way cannot close, so waiting for room would never end.
        self.gate.enter(target, cost, proceed, refuse, waits=not submission.continues)
        return receipt

    def flush(self, *, give_up: bool, reason: CloseReason = CloseReason.FLUSH) -> Future[None]:
        return self._request(Flush(Future(), give_up, reason))

    def sync(self, work: WorkClass, *, at_once: bool = False) -> Future[None]:
        return self._request(Sync(Future(), work, at_once))

    def when_idle(self) -> Future[None]:
        return self._request(WhenIdle(Future()))

    def handled(self) -> Future[None]:
        return self._request(WhenIdle(Future(), mailbox_only=True))

    @contextmanager
    def halted(self, patience: float | None = None) -> Iterator[None]:
        """With no actor and no publication, so that the backlog may be changed in the journal.

        Edits are still accepted. The next actor reads them, and the change, from there.
        """
        with self._halting:
            with self._lock:
                self._halted = True
                self._starts += 1
            try:
                self._stop_actor()
                self._context.journal.catch_up()  # with the windows that it has closed
                with self._lock:
                    self._lock.wait_for(lambda: not self._publishing, patience)
                yield
            finally:
                self._halted = False
                self._restart()
                self._context.journal.catch_up()
        self.handled().exception()  # so that the new actor has set the gate

    def set_suspended(self, suspended: bool) -> None:
        """A push that is under way gets a moment to end."""
        branch, journal = self.backlog.id, self._context.journal
        with journal.read() as db:
            if catalog.branch(db, branch).suspended == suspended:
                return
        journal.write(lambda db: catalog.set_suspended(db, branch, suspended)).result()
        with self.halted(_PUSH_PATIENCE):
            self.health = Health(paused=self.health.paused)  # no retry is due, or waited for
        if self.publisher.two_way and not suspended:
            self.sync(WorkClass.INTERACTIVE, at_once=True)

    def close_intake(self) -> None:
        self.gate.close(_closed)

    def stop(self) -> None:
        self.close_intake()
        with self._lock:
            self._stopped = True
            requests = list(self._requests)
        self._stop_actor()
        for request in requests:
            with suppress(InvalidStateError):
                request.done.set_exception(_closed())

    def _stop_actor(self) -> None:
        with self._lock:
            actor, self._actor = self._actor, None
            timer, self._delayed_restart = self._delayed_restart, None
        if timer is not None:
            timer.cancel()
        if actor is not None:
            actor.stop(block=False)  # an actor that crashes just now may never answer
            actor.actor_stopped.wait()

    # What follows is the supervisor's side, called by the actor and by publishers.

    def tell(self, message: Message) -> None:
        """A message that finds no actor is not lost: the next one reads it from the journal."""
        with self._lock:
            if self._actor is not None:
                try:
                    self._actor.tell(Mail(self._context.clock.now(), message))
                except pykka.ActorDeadError as error:  # a host program may stop all actors
                    self.crashed(self._actor, error)

    def start_publication(
        self,
        through: int,
        stored: Future[None] | None,
        failures: int,
        work: WorkClass,
        is_early: bool,
    ) -> None:
        with self._lock:
            if self._publishing:  # begun by an actor that was being replaced; it will report
                return
            self._publishing = True
        try:
            self.publisher.publish(Job(through, stored, failures, work, self._finished, is_early))
        except Exception as error:  # such as being unable to start a thread
            self._finished(error, False)

    def start_recording(self, through: int, stored: Future[None] | None) -> None:
        self.publisher.record(through, stored)

    def set_health(self, health: Health) -> None:
        self.health = health
        if health.paused:
            self.gate.pause(self._paused)
        else:
            self.gate.resume()

    def crashed(self, actor: pykka.ActorRef[BranchActor], error: BaseException | None) -> None:
        with self._lock:
            if actor is not self._actor:
                return
            self._actor = None
        actor.stop(block=False)
        self._schedule_restart(error or RuntimeError("the actor ended"))

    def _schedule_restart(self, error: BaseException) -> None:
        cause = redact(cause_of(error))
        self._context.notifier.send(Crashed(self.backlog.remote, self.backlog.name, cause))
        self._crashes += 1
        if (repeats := self._crashes - _INSTANT_RESTARTS) <= 0:
            self._restart()
            return
        clock, limits = self._context.clock, self._context.limits
        delay = min(limits.retry_initial * 2 ** min(repeats - 1, 32), limits.retry_max)
        health = Health(cause, "local", repeats, clock.wall() + delay, self.health.paused)
        self.health = health
        self._context.journal.write(
            lambda db: catalog.set_health(db, self.backlog.id, health), durable=False
        )
        with self._lock:
            self._delayed_restart = clock.call_at(clock.now() + delay, self._restart_now)
            requests = list(self._requests)
        for request in requests:
            with suppress(InvalidStateError):
                if isinstance(request, WhenIdle):
                    request.done.set_result(None)
                elif isinstance(request, Sync) or request.give_up:
                    request.done.set_exception(error)

    def _restart_now(self) -> None:
        with self._lock:
            timer, self._delayed_restart = self._delayed_restart, None
        if timer is not None:
            timer.cancel()
            self._restart()

    def _restart(self) -> None:
        """On the journal's thread, so every change is either in the snapshot or told after it."""

        def resume(snapshot: Future[Recovered]) -> None:
            try:
                with self._lock:
                    if start == self._starts and not self._halted:
                        self._start_actor(snapshot.result())
            except Exception as error:
                if not self._stopped:
                    self._schedule_restart(error)

        with self._lock:
            start = self._starts = self._starts + 1
        clock = self._context.clock
        self._context.journal.write(
            lambda db: intake.recover(db, self.backlog.id, clock.now(), clock.wall()),
            then=resume,
            durable=False,
        )

    def _start_actor(self, recovered: Recovered) -> None:
        with self._lock:
            if self._stopped:
                return
            self._actor = BranchActor.start(
                self,
                self.backlog,
                recovered,
                two_way=self.publisher.two_way,
                publishing=self._publishing,
                health=self.health,
            )
            for message in (Tick(), *self._requests):
                self.tell(message)

    def _request(self, request: Flush | Sync | WhenIdle) -> Future[None]:
        def forget(_: Future[None]) -> None:
            with self._lock:
                self._requests.discard(request)

        with self._lock:
            if self._stopped:
                request.done.set_exception(_closed())
            elif self._delayed_restart is not None and isinstance(request, WhenIdle):
                request.done.set_result(None)
            else:
                self._requests.add(request)
                request.done.add_done_callback(forget)
                self.tell(request)
                self._restart_now()
        return request.done

    def _settled(self, settled: Settlement) -> None:
        self._crashes = 0
        self.tell(Settled(settled.through, settled.freed.total()))
        self.gate.release(settled.freed)

    def _finished(self, error: Exception | None, pushed: bool) -> None:
        with self._lock:
            self._publishing = False
            self.tell(Finished(error, pushed))
            self._lock.notify_all()

    def _redelivery(self, submission: Submission, refusal: BranchworkerError) -> Receipt:
        """What was accepted before a pause is still acknowledged when it is sent again."""
        if submission.key is not None and isinstance(refusal, Paused):
            with self._context.journal.read() as db:
                if (earlier := intake.find_duplicate(db, submission)) is not None:
                    target = submission.policy.target
                    return self._context.receipts.issue(earlier.receipt, earlier.public_id, target)
        raise refusal

    def _paused(self) -> Paused:
        health = self.health
        retry_after = max((health.retry_at or 0) - self._context.clock.wall(), 1.0)
        return Paused(
            f"branch {self.backlog.name} takes no edits until its backlog is published"
            + f": {health.error or 'it is suspended, or catching up'}",
            retry_after,
        )


def _closed() -> Closed:
    return Closed("the service is closed")
