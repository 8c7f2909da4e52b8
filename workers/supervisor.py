"""Keeps a branch's actor running while there is work and this member holds the lease.

The journal is the truth. After each change of the branch, by any member, `refresh` reads its
standing and acts on it. A message that finds no actor is not lost: the next reads it from there.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import pykka

from branchworker.admission import Failure, redact
from branchworker.events.errors import Closed, StateError, Unavailable, cause_of
from branchworker.events.notices import Crashed
from branchworker.workers.actor import BranchActor, Start
from branchworker.workers.backlog import Backlog, Job, Publisher
from branchworker.workers.clock import Timer
from branchworker.workers.intake import Intake
from branchworker.workers.journal.appends import Appended
from branchworker.workers.journal.catalog import BranchRecord, Health
from branchworker.workers.journal.interface import Journal
from branchworker.workers.journal.leases import Lease, Overruled
from branchworker.workers.journal.queries import Snapshot
from branchworker.workers.journal.standing import Standing
from branchworker.workers.mail import (
    Finished,
    Flush,
    Mail,
    Message,
    Request,
    Stands,
    Sync,
    Tick,
    WhenIdle,
    resolve,
)
from branchworker.workers.relay import Relay

_INSTANT_RESTARTS = 3  # after these, a crash that keeps coming back waits between restarts
ASKING_INTERVAL = 0.02
_OWN_FAULTS = (Failure.AUTHENTICATION.value, "local")

Actor = pykka.ActorRef[BranchActor]


def borrow_lease(journal: Journal, branch: int) -> Lease:
    """Blocks until its holder, if there is one, has ended a publication and handed it over."""
    while (lease := journal.take_lease(branch, "borrow").result()) is None:
        time.sleep(ASKING_INTERVAL)
    return lease


class Supervisor:
    """Safe to call from any thread."""

    def __init__(self, backlog: Backlog, publisher: Publisher, intake: Intake) -> None:
        self.health = Health()
        self.publishing = False
        self._backlog = backlog
        self._publisher = publisher
        self._intake = intake
        self._context = backlog.context
        self._journal = backlog.context.journal
        self._relay = Relay(self._journal, backlog.id)
        self._lock = threading.Condition()
        self._halting = threading.Lock()
        self._lease: Lease | None = None
        self._holder: int | None = None
        self._carries_on = False  # from a holder that ran beside this member, not before it
        self._actor: Actor | None = None
        self._requests: set[Request] = set()
        self._position = 0  # of the newest call that has been seen
        self._settled_through = 0
        self._flushes_taken = 0
        self._is_starting = self._is_halted = self._is_stopped = False
        self._has_failed = False  # itself, since the branch was last healthy
        self._asked_at = 0  # the count of failures when it last asked for the lease
        self._crashes = 0
        self._has_returned = False  # the database has, since the last publication began
        self._delayed_restart: Timer | None = None

    @property
    def is_busy(self) -> bool:
        return self._actor is not None or bool(self._requests) or self._intake.gate.has_backlog

    @property
    def is_held_by_peer(self) -> bool:
        return self._journal.members.is_live_peer(self._holder)

    def wake(self) -> None:
        """Take the lease and start the actor, unless something stands in the way."""
        if self._actor is not None:
            return
        with self._lock:
            if self._is_starting or self.is_held_by_peer or not self._may_start():
                return
            self._is_starting = True
            taken: Future[Lease | None] = Future()
            taken.add_done_callback(self._took)
            # Also when the lease is ours: this queues behind the last actor's writes.
            self._journal.take_lease(self._backlog.id, "publish", taken)

    def appended(self, appended: Appended) -> None:
        with self._lock:
            if appended.position <= self._position:  # a refresh has brought it
                return
            is_next = self._actor is not None and appended.position == self._position + 1
            if is_next or (self._actor is None and self.is_held_by_peer):
                self._position = appended.position
                self._intake.gate.follow(appended.call.policy.target, appended.backlog)
                self.tell(appended.call._replace(at=self._context.clock.now()))
            elif self._actor is not None and self._journal.members.peers:
                # A peer's call came between. News of that brings this one too, with many others.
                self._intake.gate.follow(appended.call.policy.target, appended.backlog)
            else:
                self.refresh()

    def refresh(self, *, has_taken: bool = False) -> None:
        with self._lock:
            try:
                if not self._is_stopped and not self._is_starting:  # or else one is to follow
                    with self._journal.snapshot() as snapshot:
                        self._follow(snapshot, snapshot.standing_of(self._backlog.id), has_taken)
            except Exception as error:
                self._drop_actor()
                self._schedule_restart(error)

    def carry_on(self) -> None:
        """The journal is back, so a failure that was its own need not be waited out."""
        with self._lock:
            self._has_returned = True
            if self.is_busy or self._delayed_restart is not None:
                self._drop_actor()  # which may have missed what a write in doubt did
                if self.health.error_kind == "local":
                    self._store_health(Health(paused=self.health.paused))
                self._crashes = 0
                self._restart_now()

    def request(self, request: Request) -> Future[None]:
        def forget(_: Future[None]) -> None:
            with self._lock:
                self._requests.discard(request)

        with self._lock:
            if self._is_stopped:
                resolve(request.done, _closed())
                return request.done
            if self._actor is not None and isinstance(request, Flush) and self._may_be_behind():
                self.refresh()  # it covers what another member has acknowledged just now
            self._requests.add(request)
            request.done.add_done_callback(forget)
            if self._actor is not None:
                self.tell(request)
            elif not isinstance(request, WhenIdle):
                self._restart_now()
            elif not self._is_starting and not self._is_halted:
                resolve(request.done)
        return request.done

    @contextmanager
    def halted(self) -> Iterator[Lease]:
        """With the lease, no actor and no publication, so that the backlog may be changed.

        Edits are still accepted. The next actor reads them, and the change, from the journal.
        """
        with self._halting:
            try:
                self._is_halted = True
                self._stop_actor()
                self.await_publication(None)
                self._journal.catch_up()
                yield borrow_lease(self._journal, self._backlog.id)
            finally:
                self._is_halted = False
                self.refresh()

    def await_publication(self, patience: float | None) -> None:
        with self._lock:
            self._lock.wait_for(lambda: not self.publishing, patience)

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            requests = list(self._requests)
        self._stop_actor()
        for request in requests:
            resolve(request.done, _closed())

    # What follows is for the actor. One that has been replaced may still be at work.

    def tell(self, message: Message) -> None:
        with self._lock:
            if self._actor is not None:
                with suppress(pykka.ActorDeadError):  # it is about to say why
                    self._actor.tell(Mail(self._context.clock.now(), message))

    def publish(self, actor: Actor, job: Job) -> None:
        with self._lock:
            if actor is not self._actor:
                return
            self.publishing, self._has_returned = True, False
        try:
            self._publisher.publish(job)
        except Exception as error:  # such as being unable to start a thread
            self.finished(error, False)

    def finished(self, error: Exception | None, pushed: bool) -> None:
        with self._lock:
            self.publishing = False
            self._lock.notify_all()
            if isinstance(error, Unavailable):  # no failure of the branch, for others to wait out
                self._drop_actor()
                if self._has_returned or self._is_stopped:
                    self._restart_now()
                else:
                    self._schedule_restart(error)
                return
            self._has_failed = error is not None
            if self._actor is None or isinstance(error, Overruled):
                self.refresh()
            self.tell(Finished(error, pushed))

    def report(self, actor: Actor, health: Health) -> None:
        if health != self.health:
            with self._lock:
                if actor is self._actor:
                    self._store_health(health)

    def let_rest(self, actor: Actor) -> None:
        with self._lock:
            if actor is self._actor and actor.actor_inbox.empty():
                self._drop_actor()
                # If this process is stopped while idle, nobody then has to wait out its silence.
                if not self.is_busy and not self._publisher.two_way:
                    self._journal.release_lease(self._backlog.id)

    def crashed(self, actor: Actor, error: BaseException | None) -> None:
        with self._lock:
            if actor is self._actor:
                self._drop_actor()
                if isinstance(error, Overruled):
                    self.refresh()
                else:
                    self._schedule_restart(error or RuntimeError("the actor was stopped"))

    def _took(self, taken: Future[Lease | None]) -> None:
        with self._lock:
            self._is_starting = False
            if (error := taken.exception()) is None:
                self.refresh(has_taken=taken.result() is not None)
            elif self.is_busy and not self._is_stopped and not isinstance(error, Closed):
                self._schedule_restart(error)

    def _follow(self, snapshot: Snapshot, standing: Standing, has_taken: bool) -> None:
        record, members = standing.record, self._journal.members
        self._holder, is_ours = record.holder, record.holder == members.own
        self._backlog.follow(record)
        self._intake.gate.sharers = record.sharers
        self._intake.gate.follow_all(standing.backlog)
        if standing.settled_through > self._settled_through:
            self._settled_through, self._crashes = standing.settled_through, 0
        if self._lease is not None and self._lease.epoch != record.epoch:
            self._lease = None
            self._drop_actor()
        if self._lease is None:
            self._carries_on = self._carries_on if is_ours else record.holder in members.met
            self._set_health(
                record.health if self._carries_on else Health(paused=record.health.paused)
            )
        if is_ours:
            self._relay.forget()
        if not self._asks_to_try(record):
            self._relay.hear(standing)
        if is_ours and record.wanted_by is not None and not self._is_halted:
            self._drop_actor()
            if not self.publishing:
                self._journal.release_lease(record.id)
        elif self._actor is not None:
            self._pass_on(snapshot, standing)
        elif is_ours and has_taken and self._may_start():
            self._start_actor(snapshot, standing)
        elif not self._is_halted:
            self._stand_by(standing)
        self._position = record.position

    def _asks_to_try(self, record: BranchRecord) -> bool:
        """The holder may lack a credential or a key that this member has. Each gets one try."""
        health = record.health
        if not health.failures and self._lease is None:
            self._has_failed, self._asked_at = False, 0
        elif self.is_held_by_peer and health.error_kind in _OWN_FAULTS and not self._has_failed:
            if record.wanted_by is None and self._asked_at != health.failures:
                self._asked_at = health.failures
                asked = self._journal.take_lease(record.id, "relieve")
                asked.add_done_callback(lambda _: self.refresh())  # also if it may not ask
                return True
            return record.wanted_by == self._journal.members.own
        return False

    def _pass_on(self, snapshot: Snapshot, standing: Standing) -> None:
        record, now = standing.record, self._context.clock.now()
        self.tell(
            Stands(standing.settled_through, sum(standing.backlog.values()), record.suspended)
        )
        if record.position > self._position:
            for call in snapshot.calls_after(standing, self._position):
                self.tell(call._replace(at=now))
        self._take_flushes(standing)

    def _take_flushes(self, standing: Standing) -> None:
        asked = standing.record.flush_asked
        if self._lease and asked > max(self._flushes_taken, standing.record.flush_answered):
            self._flushes_taken = asked
            self.tell(self._relay.on_behalf(self._lease, asked))

    def _stand_by(self, standing: Standing) -> None:
        """With no actor: answer what needs none, and find one for the rest."""
        record, has_work = standing.record, standing.oldest_open is not None
        for flush in [it for it in self._requests if isinstance(it, Flush)]:
            if self._relay.has(flush):
                continue
            if not has_work and not self._publisher.two_way:
                resolve(flush.done)
            elif self.is_held_by_peer:
                self._relay.ask(flush)
        is_asked = record.flush_asked > record.flush_answered or any(
            isinstance(it, Flush | Sync) for it in self._requests
        )
        if has_work or is_asked or {record.health, self.health} != {Health()}:
            self.wake()
        if self._actor is None and not self._is_starting:
            for request in [it for it in self._requests if isinstance(it, WhenIdle)]:
                resolve(request.done)

    def _may_be_behind(self) -> bool:
        with suppress(StateError):
            return self._journal.position_of(self._backlog.id) != self._position
        return True

    def _may_start(self) -> bool:
        is_waiting = self._is_halted or self._delayed_restart is not None
        return self._actor is None and not self._is_stopped and not is_waiting

    def _start_actor(self, snapshot: Snapshot, standing: Standing) -> None:
        record = standing.record
        start = Start(
            Lease(record.id, record.epoch),
            standing,
            snapshot.unclosed_calls(standing),
            self.health,
            record.pushed_at if self._lease or self._carries_on else None,
            self.publishing,
        )
        self._lease, self._flushes_taken = start.lease, 0
        if self.health != record.health:
            self._store_health(self.health._replace(paused=record.health.paused))
        self._actor = BranchActor.start(self, self._backlog, self._publisher, start)
        for message in (Tick(), *self._requests):
            self.tell(message)
        self._take_flushes(standing)

    def _drop_actor(self) -> Actor | None:
        actor, self._actor = self._actor, None
        if actor is not None:
            actor.stop(block=False)  # one that crashes just now may never answer
        return actor

    def _stop_actor(self) -> None:
        with self._lock:
            actor = self._drop_actor()
            self._cancel_restart()
        if actor is not None:
            actor.actor_stopped.wait()

    def _set_health(self, health: Health) -> None:
        self.health = health
        self._intake.follow_health(health)
        clock = self._context.clock
        self._backlog.retry_at = (
            health.retry_at - clock.wall() + clock.now() if health.retry_at else 0
        )

    def _store_health(self, health: Health) -> None:
        self._set_health(health)
        if self._lease is not None:
            self._journal.set_health(self._lease, health)

    def _schedule_restart(self, error: BaseException) -> None:
        if self._delayed_restart is None:
            cause = redact(cause_of(error))
            if isinstance(error, Unavailable):  # which is told once, and not for each branch
                self._crashes = max(self._crashes, _INSTANT_RESTARTS)
            else:
                origin = self._backlog.remote, self._backlog.name
                self._context.notifier.send(Crashed(*origin, cause))
            self._crashes += 1
            if (repeats := self._crashes - _INSTANT_RESTARTS) <= 0:
                self.refresh()
                return
            clock, limits = self._context.clock, self._context.limits
            delay = min(limits.retry_initial * 2 ** min(repeats - 1, 32), limits.retry_max)
            self._delayed_restart = clock.call_at(clock.now() + delay, self._restart_now)
            retry_at = clock.wall() + delay
            note = self._set_health if isinstance(error, Unavailable) else self._store_health
            note(Health(cause, "local", repeats, retry_at, self.health.paused))
        failure = error if isinstance(error, Exception) else StateError(cause_of(error))
        for request in list(self._requests):
            if isinstance(request, WhenIdle):
                resolve(request.done)
            elif isinstance(request, Sync) or request.give_up:
                resolve(request.done, failure)

    def _restart_now(self) -> None:
        with self._lock:
            self._cancel_restart()
            self.refresh()

    def _cancel_restart(self) -> None:
        if self._delayed_restart is not None:
            self._delayed_restart.cancel()
            self._delayed_restart = None


def _closed() -> Closed:
    return Closed("the service is closed")
