"""A branch's rules, with no I/O, thread or clock: every method is told the time.

Window    Exactly one is open, for one (author, target). It closes on silence, age, another
          identity, the buffer limit, an atomic write, a resync, a save, a flush or shutdown.
          A closed window is a pending write, retained until the remote has confirmed it.
Cooldown  The first push goes at once; later ones wait from the last successful push and carry
          everything pending. Only a flush skips the wait, and may join a push that has only begun.
Retry     A failure arms one deadline, which replaces the cooldown. Its delay doubles, except
          after a lost race. New edits do not move it. A flush makes one attempt, which does not
          move it either; when the remote fails or refuses, flushes get a few attempts a minute.
Suspend   A suspended branch closes windows and publishes nothing.
Pause     A failing or suspended branch whose backlog passes the budget pauses, until all that it
          had accepted by the end of its trouble is gone.

Call the method for what happened, then `decide` for what to do and `deadline` for when to
call it again. Positions are journal sequence numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from branchworker.events.outcomes import CloseReason
from branchworker.workers.submissions import Accepted, Event, Kind, Policy

SAVE_WAIT = 2.0
SCAN_WAIT = 120.0  # for the next part of a folder scan, which is one commit however large
FLUSH_CREDIT = 25.0  # seconds' worth of flushes that may try at once during an outage
RETRY_JITTER = 0.2  # the share of a retry delay that chance may take off


@dataclass(frozen=True, slots=True)
class Limits:
    push_cooldown: float = 5.0
    retry_initial: float = 2.0
    retry_max: float = 300.0
    buffer_limit: int = 8 * 2**20
    backlog_budget: int = 256 * 2**20


class Setback(Enum):
    """Why an attempt failed, and the seconds of credit that a flush costs after it."""

    LOST_RACE = "lost race", 0
    OTHER = "other", 0
    REFUSED = "refused", 5  # perhaps for a write, so a flush that brings a new one is free
    TURNED_AWAY = "turned away", 5  # for the credential, or whatever the push holds
    OUTAGE = "outage", 10
    THROTTLED = "throttled", 30  # the host has asked for fewer requests

    @property
    def flush_cost(self) -> float:
        return self.value[1]


class Closed(NamedTuple):
    """A new pending write. `request` is the atomic write, resync or save that made it."""

    policy: Policy
    author: str
    first: int
    last: int
    reason: CloseReason
    at: float
    request: Accepted | None
    edits: int  # fewer than its range suggests, where that has a gap


@dataclass(slots=True)
class Decision:
    closed: list[Closed]
    expired_saves: list[int]
    publish: bool = False
    record: bool = False  # commit in a clone now, although the push must wait
    pause: bool = False
    resume: bool = False


@dataclass(slots=True)
class _Window:
    policy: Policy
    author: str
    first: int
    last: int
    size: int
    opened_at: float
    touched_at: float
    mid_scan: bool = False
    edits: int = 0

    def expiry(self) -> tuple[float, CloseReason]:
        if self.mid_scan:
            return self.touched_at + SCAN_WAIT, CloseReason.SILENCE
        silence = self.touched_at + self.policy.window
        age = self.opened_at + self.policy.max_window
        return (silence, CloseReason.SILENCE) if silence <= age else (age, CloseReason.AGE)

    def belongs_to(self, policy: Policy, author: str) -> bool:
        return self.author == author and self.policy.id == policy.id


class BranchRules:
    def __init__(
        self,
        limits: Limits,
        chance: Callable[[], float],
        *,
        two_way: bool = False,
        closed_through: int = 0,
        settled_through: int = 0,
        backlog: int = 0,
        publishing: bool = False,
        paused: bool = False,
        suspended: bool = False,
        failures: int = 0,
        retry_at: float | None = None,
        cooled_at: float = float("-inf"),
    ) -> None:
        self._limits = limits
        self._chance = chance
        self._two_way = two_way
        self.closed_through = closed_through
        self.settled_through = settled_through
        self.backlog = backlog
        self.publishing = publishing
        self.paused = paused
        self.suspended = suspended
        self.failures = failures
        self.retry_at = retry_at
        self._doublings = failures
        self._setback = Setback.OTHER
        self._flushes_paid_at = float("-inf")
        self._tried_through = closed_through
        self.is_early = False  # the attempt under way did not wait for the retry deadline
        self._paused_through: int | None = None
        self._cooled_at = cooled_at
        self._forced = False
        self._sync_wanted = False
        self._window: _Window | None = None
        self._saves: list[Accepted] = []
        self._closed: list[Closed] = []
        self._expired_saves: list[int] = []

    def accepted(self, work: Accepted) -> None:
        self._expire(work.at)
        self.backlog += work.cost
        if work.kind in (Kind.ATOMIC, Kind.RESYNC):
            reason = CloseReason(work.kind.value)
            self._close(reason, work.at)
            first, last = work.events[0].first, work.events[-1].last
            edits = last - first + 1
            self._retain(
                Closed(work.policy, work.author, first, last, reason, work.at, work, edits)
            )
            return
        if work.kind is Kind.SAVE:
            self._saves.append(work)
        for event in work.events:
            self._extend_window(work.policy, event, work.at, work.unfinished)
        if not work.unfinished and self._save_for_window() is not None:
            self._close(CloseReason.SAVE, work.at)

    def flush(self, now: float, reason: CloseReason = CloseReason.FLUSH) -> bool:
        """False if it gets no attempt of its own, and must make do with the retry deadline."""
        self._expire(now)
        self._close(reason, now)
        self._expired_saves += [save.receipt for save in self._saves]
        self._saves = []
        self._forced |= reason is CloseReason.SHUTDOWN
        return self.want_sync(now, at_once=True)

    def may_join_attempt(self) -> bool:
        """What a flush has closed. If the attempt leaves it behind or fails, it gets its own."""
        return self.publishing and not self.failures and not self.suspended

    def want_sync(self, now: float, *, at_once: bool) -> bool:
        """Only a two-way branch has anything to exchange when nothing is pending."""
        self._sync_wanted = self._two_way
        if at_once and not self._forced:
            cost = self._setback.flush_cost if self._is_before_retry(now) else 0
            if self._setback is Setback.REFUSED and self.closed_through > self._tried_through:
                cost = 0
            if cost and self._flushes_paid_at - now >= FLUSH_CREDIT:
                return False
            self._flushes_paid_at = max(self._flushes_paid_at, now) + cost
            self._forced = True
        return True

    def settled(self, through: int, backlog: int) -> None:
        self.settled_through = through
        self.backlog = backlog
        if not self._has_work() and not self._two_way:
            # Whoever waited for this must find the branch healthy, and its flush spent.
            self.failures, self.retry_at, self._forced = 0, None, False

    def suspend(self, suspended: bool) -> None:
        if suspended != self.suspended:  # once resumed, it waits for nothing
            self.suspended, self._cooled_at = suspended, float("-inf")
            self.failures, self.retry_at = 0, None

    def succeeded(self, now: float, *, pushed: bool = True) -> None:
        self.publishing = False
        self.failures = 0
        self.retry_at = None
        self._flushes_paid_at = now
        if pushed:
            self._cooled_at = now + self._limits.push_cooldown

    def failed(self, now: float, setback: Setback = Setback.OTHER) -> None:
        self.publishing = False
        self._sync_wanted = self._two_way
        self._setback = setback
        is_race = setback is Setback.LOST_RACE
        if is_race or not self.failures:
            self._doublings = 0
        if is_race or not (self.is_early and self._is_before_retry(now)):
            doubled = self._limits.retry_initial * 2 ** min(self._doublings, 32)
            delay = min(doubled, self._limits.retry_max) * (1 - RETRY_JITTER * self._chance())
            self.retry_at = now + delay
            self._doublings += not is_race and not self.is_early
        self.failures += 1

    def cancelled(self) -> None:
        """The attempt was called off, which says nothing about the remote."""
        self.publishing = False

    def decide(self, now: float) -> Decision:
        self._expire(now)
        if self._window_blocks_producers():
            self._close(CloseReason.BUFFER, now)
        decision = Decision(self._closed, self._expired_saves)
        self._closed, self._expired_saves = [], []
        if not self._has_work() or self.suspended:
            self._forced = False
            if not self.publishing:
                self.failures, self.retry_at = 0, None
        elif self._may_publish() and (self._forced or now >= self._publish_at()):
            self.publishing = decision.publish = True
            self.is_early = self._is_before_retry(now)
            self._tried_through = self.closed_through
            self._forced = self._sync_wanted = False
        decision.record = self._two_way and bool(decision.closed) and not decision.publish
        self._decide_pause(decision)
        return decision

    def deadline(self) -> float | None:
        """None for a healthy quiet branch, which arms no timer."""
        deadlines = [self._saves[0].at + SAVE_WAIT] if self._saves else []
        if self._window is not None:
            deadlines.append(self._window.expiry()[0])
        if self._has_work() and self._may_publish():
            deadlines.append(self._publish_at())
        return min(deadlines, default=None)

    def _decide_pause(self, decision: Decision) -> None:
        """Targets within their share go on writing, so the backlog may never be empty."""
        stuck = self.failures > 0 or self.suspended
        if stuck or self._paused_through is None:
            self._paused_through = self._window.last if self._window else self.closed_through
        if self.paused and self.settled_through >= self._paused_through:
            self.paused, decision.resume = False, True
        elif not self.paused and stuck and self.backlog > self._limits.backlog_budget:
            self.paused = decision.pause = True

    def _is_before_retry(self, now: float) -> bool:
        return self.retry_at is not None and now < self.retry_at

    def _may_publish(self) -> bool:
        return not self.publishing and not self.suspended

    def _has_work(self) -> bool:
        return self.closed_through > self.settled_through or self._sync_wanted

    def _window_blocks_producers(self) -> bool:
        """They wait for room in the backlog, which only closing the open window can make."""
        return (
            self.backlog > self._limits.backlog_budget
            and self.closed_through == self.settled_through
            and self._window is not None
            and not self._window.mid_scan
        )

    def _publish_at(self) -> float:
        return self._cooled_at if self.retry_at is None else self.retry_at

    def _extend_window(self, policy: Policy, event: Event, now: float, mid_scan: bool) -> None:
        if self._window is not None and not self._window.belongs_to(policy, event.author):
            self._close(CloseReason.IDENTITY, now)
        if self._window is None:
            self._window = _Window(policy, event.author, event.first, event.last, 0, now, now)
        window = self._window
        window.last, window.touched_at = event.last, now
        window.size += event.size
        window.edits += event.last - event.first + 1
        window.mid_scan = mid_scan
        if mid_scan:
            return
        if policy.window == 0:
            self._close(CloseReason.SILENCE, now)
        elif window.size >= self._limits.buffer_limit:
            self._close(CloseReason.BUFFER, now)

    def _expire(self, now: float) -> None:
        while self._saves and now >= self._saves[0].at + SAVE_WAIT:
            self._expired_saves.append(self._saves.pop(0).receipt)
        if self._window is not None:
            at, reason = self._window.expiry()
            if now >= at:
                self._close(reason, at)

    def _save_for_window(self) -> Accepted | None:
        if self._window is not None:
            for save in self._saves:
                if self._window.belongs_to(save.policy, save.author):
                    return save
        return None

    def _close(self, reason: CloseReason, at: float) -> None:
        if (window := self._window) is None:
            return
        if (save := self._save_for_window()) is not None:
            self._saves.remove(save)
            reason = CloseReason.SAVE
        self._window = None
        self._retain(
            Closed(
                window.policy,
                window.author,
                window.first,
                window.last,
                reason,
                at,
                save,
                window.edits,
            )
        )

    def _retain(self, closed: Closed) -> None:
        self._closed.append(closed)
        self.closed_through = closed.last
