"""The branch actor: a thin shell that feeds the rules and carries out what they decide.

It never waits, neither for Git nor for the journal: both report back as messages.
"""

import random
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import NamedTuple, Protocol

import pykka

from branchworker.admission import AdmissionCancelled, Blame, Failure, GitError, WorkClass, redact
from branchworker.events.errors import NotPublished, cause_of
from branchworker.events.notices import (
    Failed,
    IntakePaused,
    IntakeResumed,
    SyncFailed,
    WindowClosed,
)
from branchworker.events.outcomes import CloseReason, Outcome
from branchworker.workers.backlog import BUSY, Backlog, Flushed, Outage, Postponed
from branchworker.workers.clock import Timer
from branchworker.workers.journal import catalog, pending, receipts
from branchworker.workers.journal.bulk import ROWS_PER_SLICE
from branchworker.workers.journal.catalog import Health
from branchworker.workers.journal.intake import Recovered
from branchworker.workers.publishing.landing import never_arrived
from branchworker.workers.rules import BranchRules, Closed, Decision, Setback
from branchworker.workers.submissions import Accepted


@dataclass(frozen=True, slots=True)
class Tick:
    """A deadline has come, or something else is worth a look."""


@dataclass(frozen=True, slots=True)
class Settled:
    through: int
    freed: int


@dataclass(frozen=True, slots=True)
class Finished:
    error: Exception | None
    pushed: bool


@dataclass(frozen=True, slots=True)
class Flush:
    """Publish now. With `give_up`, `done` fails as soon as the attempt made for it does."""

    done: Future[None]
    give_up: bool
    reason: CloseReason = CloseReason.FLUSH


@dataclass(frozen=True, slots=True)
class Sync:
    """A clone may have something to exchange. `done` gets the next attempt's result."""

    done: Future[None]
    work: WorkClass
    at_once: bool


@dataclass(frozen=True, slots=True)
class WhenIdle:
    """`done` is set once nothing more happens without a new message or the passing of time."""

    done: Future[None]
    mailbox_only: bool = False  # or as soon as earlier messages are handled


Message = Accepted | Tick | Settled | Finished | Flush | Sync | WhenIdle


class Suspended(NotPublished):
    pass


class Mail(NamedTuple):
    """Stamped when sent, so that a slow mailbox does not change which edits share a window."""

    at: float
    message: Message


class Supervisor(Protocol):
    def tell(self, message: Message) -> None: ...
    def start_publication(
        self,
        through: int,
        stored: Future[None] | None,
        failures: int,
        work: WorkClass,
        is_early: bool,
    ) -> None: ...
    def start_recording(self, through: int, stored: Future[None] | None) -> None: ...
    def set_health(self, health: Health) -> None: ...
    def crashed(
        self, actor: "pykka.ActorRef[BranchActor]", error: BaseException | None
    ) -> None: ...


class _Waiter(NamedTuple):
    done: Future[None]
    through: int
    after_attempt: int
    give_up: bool


class BranchActor(pykka.ThreadingActor):
    use_daemon_thread = True  # all that it holds is in the journal

    def __init__(
        self,
        supervisor: Supervisor,
        backlog: Backlog,
        recovered: Recovered,
        *,
        two_way: bool,
        publishing: bool,
        health: Health,
    ) -> None:
        """`health` is its predecessor's, whose failures and retry deadline carry on."""
        super().__init__()
        self._supervisor = supervisor
        self._backlog = backlog
        self._context = context = backlog.context
        self._two_way = two_way
        retry_in = min((health.retry_at or 0) - context.clock.wall(), context.limits.retry_max)
        self._rules = BranchRules(
            context.limits,
            random.random,
            two_way=two_way,
            closed_through=recovered.closed_through,
            settled_through=recovered.settled_through,
            backlog=sum(recovered.backlog.values()),
            publishing=publishing,
            paused=recovered.paused,
            suspended=recovered.suspended,
            failures=health.failures,
            retry_at=context.clock.now() + retry_in if health.failures else None,
        )
        for work in recovered.unclosed:
            self._rules.accepted(work)
        self._stored_through = recovered.closed_through
        self._stored: Future[None] | None = None
        self._storing: Future[None] | None = None  # windows that take several transactions
        self._expiring: Future[None] | None = None  # saves that found no window
        self._last_failure = health
        self._last_error: Exception | None = None
        self._health: Health | None = None  # as stored
        self._now = float("-inf")
        self._timer: Timer | None = None
        self._timer_at = 0.0
        self._attempts = 0
        self._only_polling = False
        self._waiters: list[_Waiter] = []
        self._idlers: list[Future[None]] = []
        if health.paused and not recovered.paused:
            context.notifier.send(IntakeResumed(*self._origin))

    def on_receive(self, message: Mail) -> None:
        self._now = now = max(self._now, message.at)
        rules = self._rules
        match message.message:
            case Accepted() as work:
                rules.accepted(work)
            case Settled(through, freed):
                rules.settled(through, freed)
            case Finished(error, pushed):
                self._finished(error, pushed)
            case Flush(done, give_up, reason):
                is_tried = rules.flush(now, reason)
                self._only_polling = False
                self._wait(_Waiter(done, rules.closed_through, self._attempts, give_up), is_tried)
            case Sync(done, work_class, at_once):
                is_tried = rules.want_sync(now, at_once=at_once)
                self._only_polling = work_class is WorkClass.BACKGROUND
                self._wait(_Waiter(done, 0, self._attempts, give_up=True), is_tried)
            case WhenIdle(done, mailbox_only=True):
                _resolve(done)
            case WhenIdle(done):
                self._idlers.append(done)
        self._carry_out(rules.decide(now))
        if isinstance(message.message, Flush) and rules.may_join_attempt():
            self._backlog.flushed = Flushed(rules.closed_through, self._stored)
        self._arm_timer()
        if self._waiters or self._idlers:
            self._release_waiters()

    def on_stop(self) -> None:
        self._cancel_timer()
        # If a host program has stopped all actors, this finds none, and so starts the next.
        self._supervisor.tell(Tick())

    def on_failure(
        self,
        exception_type: type[BaseException] | None,
        exception_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._cancel_timer()
        self._supervisor.crashed(self.actor_ref, exception_value)

    def _wait(self, waiter: _Waiter, is_tried: bool) -> None:
        """One that gets no attempt of its own shares the one under way, or else the last."""
        if is_tried:
            self._waiters.append(waiter)
        elif waiter.give_up and not self._rules.publishing:
            _resolve(waiter.done, self._last_error)
        else:
            self._waiters.append(waiter._replace(after_attempt=self._attempts - 1))

    def _finished(self, error: Exception | None, pushed: bool) -> None:
        rules = self._rules
        if isinstance(error, AdmissionCancelled):
            rules.cancelled()
            return
        self._backlog.outage = None
        if error is None:
            rules.succeeded(self._now, pushed=pushed)
        else:
            rules.failed(self._now, setback := _setback_of(error))
            self._last_error = error
            self._report_failure(error)
            stops_reads = setback in (Setback.OUTAGE, Setback.THROTTLED)
            if isinstance(error, GitError) and stops_reads and rules.retry_at is not None:
                self._backlog.outage = Outage(error, rules.retry_at)
        self._backlog.retry_at = rules.retry_at or 0.0
        served = [w for w in self._waiters if w.after_attempt < self._attempts]
        for waiter in served:
            if error is not None and waiter.give_up:
                _resolve(waiter.done, error)
            elif error is None and self._two_way and waiter.through <= rules.settled_through:
                _resolve(waiter.done)

    def _report_failure(self, error: Exception) -> None:
        rules = self._rules
        retry_in = (rules.retry_at or self._now) - self._now
        kind = error.kind.value if isinstance(error, GitError) else "local"
        kind = BUSY if isinstance(error, Postponed) else kind
        text = redact(cause_of(error))
        retry_at = self._context.clock.wall() + retry_in
        self._last_failure = Health(text, kind, rules.failures, retry_at, rules.paused)
        self._store_health(self._last_failure)
        is_idle = self._two_way and rules.closed_through == rules.settled_through
        notice = SyncFailed if is_idle else Failed
        self._context.notifier.send(notice(*self._origin, kind, text, rules.failures, retry_in))

    def _carry_out(self, decision: Decision) -> None:
        rules = self._rules
        if decision.closed:
            self._store_windows(decision.closed)
        if decision.expired_saves:
            self._expire_saves(decision.expired_saves)
        health = self._last_failure if rules.failures else Health()
        self._store_health(health._replace(paused=rules.paused))
        if decision.pause:
            self._context.notifier.send(IntakePaused(*self._origin, rules.backlog))
        if decision.resume:
            self._context.notifier.send(IntakeResumed(*self._origin))
        if decision.publish and self._context.may_publish:
            self._attempts += 1
            self._backlog.flushed = Flushed(0, None)
            polling = self._only_polling and rules.closed_through == rules.settled_through
            work = WorkClass.BACKGROUND if polling else WorkClass.INTERACTIVE
            self._supervisor.start_publication(
                rules.closed_through, self._stored, rules.failures, work, rules.is_early
            )
        if decision.record and self._context.may_publish:
            self._supervisor.start_recording(rules.closed_through, self._stored)

    def _store_windows(self, closed: list[Closed]) -> None:
        context, branch, after = self._context, self._backlog.id, self._stored_through
        now, wall = context.clock.now(), context.clock.wall()
        self._stored_through = closed[-1].last
        # The edits are durable already, and the attempt that publishes them syncs this too.
        stores = []
        for start in range(0, len(closed), ROWS_PER_SLICE):
            part = closed[start : start + ROWS_PER_SLICE]
            store = partial(pending.store_closed, branch=branch, after=after, closed=part)
            stores.append(partial(store, now=now, wall=wall))
            after = part[-1].last
        journal, check = context.journal, self._restart_unless_stored()
        if len(stores) == 1 and (self._storing is None or self._storing.done()):
            self._stored = journal.write(stores[0], then=check, durable=False)
        else:
            self._stored = self._storing = journal.write_in_turn(stores, after=self._storing)
            self._stored.add_done_callback(check)
        if context.notifier.signals.window_closed.receivers:
            for policy, author, _, _, reason, _, _, edits in closed:
                context.notifier.send(
                    WindowClosed(*self._origin, policy.target, author or None, reason, edits)
                )

    def _expire_saves(self, saves: list[int]) -> None:
        context, now = self._context, self._context.clock.wall()

        def announce(stored: Future[None]) -> None:
            if stored.exception() is None:
                context.receipts.announce((save, Outcome("no_window")) for save in saves)

        self._expiring = context.journal.write(
            lambda db: receipts.settle_without_window(db, saves, now), then=announce
        )
        self._expiring.add_done_callback(self._restart_unless_stored())
        self._expiring.add_done_callback(lambda _: self._supervisor.tell(Tick()))

    def _restart_unless_stored(self) -> Callable[[Future[None]], None]:
        """If the journal lacks what the rules believe, start again from the journal."""

        def check(stored: Future[None]) -> None:
            if (error := stored.exception()) is not None:
                self._supervisor.crashed(self.actor_ref, error)

        return check

    def _store_health(self, health: Health) -> None:
        if health != self._health:
            self._health, branch = health, self._backlog.id
            self._supervisor.set_health(health)
            self._context.journal.write(
                lambda db: catalog.set_health(db, branch, health), durable=False
            )

    def _arm_timer(self) -> None:
        """A timer that fires early only causes a look, so a rolling window does not re-arm."""
        deadline = self._rules.deadline()
        timer = self._timer
        if deadline is not None and timer and timer.armed and self._timer_at <= deadline:
            return
        self._cancel_timer()
        if deadline is not None:
            self._timer_at = deadline
            self._timer = self._context.clock.call_at(
                deadline, lambda: self._supervisor.tell(Tick())
            )

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _release_waiters(self) -> None:
        rules = self._rules
        if self._expiring is not None and not self._expiring.done():
            return
        if not self._two_way:
            for waiter in self._waiters:
                if waiter.through <= rules.settled_through:
                    _resolve(waiter.done)
        if rules.suspended:
            for waiter in self._waiters:
                _resolve(waiter.done, Suspended("it is suspended; resume it first"))
        self._waiters = [waiter for waiter in self._waiters if not waiter.done.done()]
        deadline = rules.deadline()
        if not rules.publishing and (deadline is None or deadline > self._context.clock.now()):
            while self._idlers:
                _resolve(self._idlers.pop())

    @property
    def _origin(self) -> tuple[str, str]:
        return self._backlog.remote, self._backlog.name


def _setback_of(error: Exception) -> Setback:
    if not isinstance(error, GitError):
        return Setback.OTHER
    if error.kind is Failure.MOVED:
        return Setback.LOST_RACE
    if error.is_throttling:
        return Setback.THROTTLED
    answered = error.kind is Failure.NETWORK and not error.host_is_failing
    if answered or error.kind is Failure.AUTHENTICATION or error.blame is Blame.REMOTE:
        return Setback.TURNED_AWAY
    if error.kind is Failure.REFUSED:
        return Setback.REFUSED
    # A push that times out or breaks off may be one hook's doing, and leaves reads working.
    is_outage = error.host_is_failing and (never_arrived(error) or error.is_server_error)
    return Setback.OUTAGE if is_outage else Setback.OTHER


def _resolve(done: Future[None], error: Exception | None = None) -> None:
    with suppress(InvalidStateError):  # its owner may have stopped waiting
        if error is None:
            done.set_result(None)
        else:
            done.set_exception(error)
