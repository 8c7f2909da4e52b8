"""What all of one service's workers share."""

from dataclasses import dataclass, field
from threading import Event

from branchworker.admission import Cancellation
from branchworker.workers.clock import Clock, SystemClock
from branchworker.workers.journal.interface import Journal
from branchworker.workers.notifier import Notifier
from branchworker.workers.receipts import Receipts
from branchworker.workers.rules import Limits


@dataclass(frozen=True, slots=True)
class Context:
    journal: Journal
    receipts: Receipts
    clock: Clock
    system_clock: SystemClock  # the same, unless the program has given its own
    notifier: Notifier
    limits: Limits
    committer: str
    stopping: Cancellation
    withholding: Event = field(default_factory=Event)  # set for a dry run: nothing is committed

    @property
    def may_publish(self) -> bool:
        return not self.stopping.cancelled and not self.withholding.is_set()
