"""A target's own limits on the writes that come over HTTP: its backlog, and their rate."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakKeyDictionary

from branchworker.events.errors import BranchworkerError, KeyReused, TooLarge
from branchworker.server.config import TargetSettings
from branchworker.server.replies import Rejected
from branchworker.service import Service
from branchworker.target import Target
from branchworker.workers.receipts import Receipt
from branchworker.workers.submissions import Submission
from branchworker.writes import Writes

InThread = Callable[[Callable[[], bool]], Awaitable[bool]]


class Limits:
    """They are judged on the event loop, in the same step in which a call joins the backlog."""

    def __init__(self, service: Service) -> None:
        self._context = service.context
        # The edits that a target has sent and its rate has not yet paid off, and since when.
        self._debts: WeakKeyDictionary[Target, tuple[float, float]] = WeakKeyDictionary()

    def writes(
        self, target: Target, settings: TargetSettings, in_thread: InThread
    ) -> Writes[Awaitable[Receipt]]:
        async def accept(submission: Submission) -> Receipt:
            refusal = self._over_backlog(target, settings, submission.cost)
            refusal = refusal or self._over_rate(target, settings, max(submission.items, 1))
            if refusal and not (
                submission.key is not None and await in_thread(partial(self._is_known, submission))
            ):
                raise refusal
            return await target.accept_async(submission)

        if settings.max_backlog is None and settings.max_rate is None:
            return target.aio
        return Writes(target.policy, accept)

    def _is_known(self, submission: Submission) -> bool:
        """A call with a key that has been seen stores nothing, so it may pass."""
        try:
            return self._context.journal.find_duplicate(submission) is not None
        except KeyReused:
            return True

    def _over_backlog(
        self, target: Target, settings: TargetSettings, cost: int
    ) -> BranchworkerError | None:
        if (most := settings.max_backlog) is None or not cost:
            return None
        if cost > most:
            return TooLarge(f"these edits alone are over the target's backlog of {most:,} bytes")
        if target.worker.gate.backlog_of(target.name) + cost <= most:
            return None
        cause = f"the target may have {most:,} bytes unpublished"
        return _refusal(503, "backlog_full", cause, self._context.limits.push_cooldown)

    def _over_rate(self, target: Target, settings: TargetSettings, edits: int) -> Rejected | None:
        """A second's worth may come at once. A larger call gets in, and later ones wait it off."""
        if (rate := settings.max_rate) is None:
            return None
        now = self._context.clock.now()
        debt, since = self._debts.get(target, (0, now))
        debt = max(debt - (now - since) * rate, 0)
        if (excess := debt + 1 - max(rate, 1)) > 0:
            cause = f"the target takes {rate:g} edits a second"
            return _refusal(429, "rate_limited", cause, excess / rate)
        self._debts[target] = debt + edits, now
        return None


def _refusal(status: int, code: str, cause: str, wait: float) -> Rejected:
    headers = {"Retry-After": str(max(math.ceil(wait), 1))}
    return Rejected(status, code, f"{cause}; send this again later", headers)
