"""The branch actor: a thin shell that feeds the rules and carries out what they decide.

It never waits, neither for Git nor for the journal: both report back as messages.
"""

import math
import random
from concurrent.futures import Future
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple

import pykka

from branchworker.admission import AdmissionCancelled, Blame, Failure, GitError, WorkClass, redact
from branchworker.events.errors import cause_of
from branchworker.events.notices import (
    Failed,
    IntakePaused,
    IntakeResumed,
    SyncFailed,
    WindowClosed,
)
from branchworker.workers.backlog import BUSY, Backlog, Flushed, Job, Outage, Postponed, Publisher
from branchworker.workers.clock import Timer
from branchworker.workers.journal.catalog import Health
from branchworker.workers.journal.leases import Lease, Overruled
from branchworker.workers.journal.standing import Standing
from branchworker.workers.mail import (
    Finished,
    Flush,
    Mail,
    Stands,
    Suspended,
    Sync,
    Tick,
    WhenIdle,
    resolve,
)
from branchworker.workers.publishing.landing import never_arrived
from branchworker.workers.rules import BranchRules, Closed, Decision, Setback
from branchworker.workers.submissions import Accepted

if TYPE_CHECKING:
    from branchworker.workers.supervisor import Supervisor


_MOST_UNSTORED = 256

REST_AFTER = 30.0
"""Seconds with nothing to do, after which the actor gives up its thread."""


class Start(NamedTuple):
    """All that an actor carries on from."""

    lease: Lease
    standing: Standing
    unclosed: list[Accepted]
    health: Health  # its predecessor's, whose failures and retry deadline still count
    pushed_at: float | None  # likewise, for the cooldown
    publishing: bool


class _Waiter(NamedTuple):
    done: Future[None]
    through: int
    after_attempt: int
    give_up: bool


class BranchActor(pykka.ThreadingActor):
    use_daemon_thread = True  # all that it holds is in the journal

    def __init__(
        self, supervisor: "Supervisor", backlog: Backlog, publisher: Publisher, start: Start
    ) -> None:
        super().__init__()
        self._supervisor = supervisor
        self._backlog = backlog
        self._publisher = publisher
        self._lease = start.lease
        self._context = context = backlog.context
        self._two_way = publisher.two_way
        standing, health, limits = start.standing, start.health, context.limits
        now, wall = context.clock.now(), context.clock.wall()
        retry_in = min((health.retry_at or 0) - wall, limits.retry_max)
        since_push = math.inf if start.pushed_at is None else max(wall - start.pushed_at, 0)
        self._rules = BranchRules(
            limits,
            random.random,
            two_way=self._two_way,
            closed_through=standing.closed_through,
            settled_through=standing.settled_through,
            backlog=sum(standing.backlog.values()),
            publishing=start.publishing,
            paused=standing.record.health.paused,
            suspended=standing.record.suspended,
            failures=health.failures,
            retry_at=now + retry_in if health.failures else None,
            cooled_at=now + limits.push_cooldown - since_push,
        )
        for call in start.unclosed:
            # It keeps its age, so an old save cannot claim a window that opens after a restart.
            is_going_on = call.unfinished and call.events[-1].last > backlog.inherited_through
            at = now - max(wall - call.at, 0)
            self._rules.accepted(call._replace(at=at, unfinished=is_going_on))
        self._stored_through = standing.closed_through
        self._unstored: list[Closed] = []
        self._stored: Future[None] | None = None
        self._expiring: Future[None] | None = None  # saves that found no window
        self._last_failure = health
        self._last_error: Exception | None = None
        self._now = float("-inf")
        self._rest_after = max(REST_AFTER, limits.push_cooldown)  # the next actor starts cold
        self._rest_at = now + self._rest_after
        self._timer: Timer | None = None
        self._timer_at = 0.0
        self._attempts = 0
        self._only_polling = False
        self._waiters: list[_Waiter] = []
        self._idlers: list[Future[None]] = []
        if health.paused and not self._rules.paused:
            context.notifier.send(IntakeResumed(*self._origin))

    def on_receive(self, message: Mail) -> None:
        self._now = now = max(self._now, message.at)
        rules = self._rules
        match message.message:
            case Accepted() as work:
                rules.accepted(work)
            case Stands(settled_through, backlog, suspended):
                rules.settled(settled_through, backlog)
                rules.suspend(suspended)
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
                resolve(done)
            case WhenIdle(done):
                self._idlers.append(done)
        is_in_burst = isinstance(message.message, Accepted) and not self.actor_inbox.empty()
        self._carry_out(rules.decide(now), is_in_burst)
        if isinstance(message.message, Flush) and rules.may_join_attempt():
            self._backlog.flushed = Flushed(rules.closed_through, self._stored)
        if not isinstance(message.message, Tick | WhenIdle):
            self._rest_at = now + self._rest_after
        if self._waiters:
            self._release_waiters()
        self._arm_timer()
        if self._idlers:
            self._release_idlers()

    def on_stop(self) -> None:
        self._cancel_timer()
        self._supervisor.crashed(self.actor_ref, None)  # a host program may stop all actors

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
            resolve(waiter.done, self._last_error)
        else:
            self._waiters.append(waiter._replace(after_attempt=self._attempts - 1))

    def _finished(self, error: Exception | None, pushed: bool) -> None:
        rules = self._rules
        if isinstance(error, AdmissionCancelled | Overruled):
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
        served = [w for w in self._waiters if w.after_attempt < self._attempts]
        for waiter in served:
            if error is not None and waiter.give_up:
                resolve(waiter.done, error)
            elif error is None and self._two_way and waiter.through <= rules.settled_through:
                resolve(waiter.done)

    def _report_failure(self, error: Exception) -> None:
        rules = self._rules
        retry_in = (rules.retry_at or self._now) - self._now
        kind = error.kind.value if isinstance(error, GitError) else "local"
        kind = BUSY if isinstance(error, Postponed) else kind
        text = redact(cause_of(error))
        retry_at = self._context.clock.wall() + retry_in
        self._last_failure = Health(text, kind, rules.failures, retry_at, rules.paused)
        self._supervisor.report(self.actor_ref, self._last_failure)
        is_idle = self._two_way and rules.closed_through == rules.settled_through
        notice = SyncFailed if is_idle else Failed
        self._context.notifier.send(notice(*self._origin, kind, text, rules.failures, retry_in))

    def _carry_out(self, decision: Decision, is_in_burst: bool) -> None:
        rules = self._rules
        self._unstored += decision.closed
        # A burst's windows are stored together. Until then, the next actor would close them again.
        may_wait = is_in_burst and len(self._unstored) < _MOST_UNSTORED
        if self._unstored and (decision.publish or decision.record or not may_wait):
            closed, self._unstored = self._unstored, []
            self._store_windows(closed)
        if decision.expired_saves:
            self._expire_saves(decision.expired_saves)
        health = self._last_failure if rules.failures else Health()
        self._supervisor.report(self.actor_ref, health._replace(paused=rules.paused))
        if decision.pause:
            self._context.notifier.send(IntakePaused(*self._origin, rules.backlog))
        if decision.resume:
            self._context.notifier.send(IntakeResumed(*self._origin))
        if decision.publish and self._context.may_publish:
            self._publish()
        if decision.record and self._context.may_publish:
            self._publisher.record(rules.closed_through, self._stored)

    def _publish(self) -> None:
        rules = self._rules
        self._attempts += 1
        self._backlog.flushed = Flushed(0, None)
        polling = self._only_polling and rules.closed_through == rules.settled_through
        job = Job(
            lease=self._lease,
            through=rules.closed_through,
            stored=self._stored,
            failures=rules.failures,
            work=WorkClass.BACKGROUND if polling else WorkClass.INTERACTIVE,
            finish=self._supervisor.finished,
            is_early=rules.is_early,
        )
        self._supervisor.publish(self.actor_ref, job)

    def _store_windows(self, closed: list[Closed]) -> None:
        context, after = self._context, self._stored_through
        self._stored_through = closed[-1].last
        self._stored = context.journal.store_windows(
            self._lease, after, closed, context.clock.now(), context.clock.wall(), self._stored
        )
        self._stored.add_done_callback(self._restart_unless_stored)
        if context.notifier.may_be_heard(WindowClosed):
            for policy, author, _, _, reason, _, _, edits in closed:
                context.notifier.send(
                    WindowClosed(*self._origin, policy.target, author or None, reason, edits)
                )

    def _expire_saves(self, saves: list[int]) -> None:
        context = self._context
        self._expiring = context.journal.expire_saves(self._lease, saves, context.clock.wall())
        self._expiring.add_done_callback(self._restart_unless_stored)
        self._expiring.add_done_callback(lambda _: self._supervisor.tell(Tick()))

    def _restart_unless_stored(self, stored: Future[None]) -> None:
        """If the journal lacks what the rules believe, start again from the journal."""
        if (error := stored.exception()) is not None:
            self._supervisor.crashed(self.actor_ref, error)

    def _arm_timer(self) -> None:
        """A timer that fires early only causes a look, so a rolling window does not re-arm."""
        deadline = self._rules.deadline()
        if deadline is None and not self._rules.publishing and not self._waiters:
            if self._now < self._rest_at:
                deadline = self._rest_at
            else:
                self._supervisor.let_rest(self.actor_ref)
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
        if self._is_expiring():
            return
        # Whoever has flushed a failing branch must not find it still failing.
        if not self._two_way and not (rules.publishing and rules.failures):
            for waiter in self._waiters:
                if waiter.through <= rules.settled_through:
                    resolve(waiter.done)
        if rules.suspended:
            for waiter in self._waiters:
                resolve(waiter.done, Suspended())
        self._waiters = [waiter for waiter in self._waiters if not waiter.done.done()]

    def _release_idlers(self) -> None:
        deadline = self._rules.deadline()
        is_due = deadline is not None and deadline <= self._context.clock.now()
        while self._idlers and not (self._rules.publishing or is_due or self._is_expiring()):
            resolve(self._idlers.pop())

    def _is_expiring(self) -> bool:
        return self._expiring is not None and not self._expiring.done()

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
