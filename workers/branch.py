"""What a member has of one branch: its way in, its supervisor and its publisher."""

import time
from concurrent.futures import Future

from branchworker.admission import WorkClass
from branchworker.events.outcomes import CloseReason
from branchworker.workers.backlog import Backlog, Publisher
from branchworker.workers.intake import Intake
from branchworker.workers.journal.baseline import BaselineChange
from branchworker.workers.journal.catalog import Health
from branchworker.workers.journal.interface import Objection
from branchworker.workers.mail import Flush, Sync, WhenIdle
from branchworker.workers.receipts import Receipt
from branchworker.workers.submissions import Submission
from branchworker.workers.supervisor import ASKING_INTERVAL, Supervisor

_PUSH_PATIENCE = 5.0


class Branch:
    """Safe to call from any thread."""

    def __init__(self, backlog: Backlog, publisher: Publisher) -> None:
        self.backlog = backlog
        self.publisher = publisher
        self.intake = Intake(backlog)
        self.gate = self.intake.gate
        self.supervisor = Supervisor(backlog, publisher, self.intake)

    @property
    def health(self) -> Health:
        return self.supervisor.health

    def accept(
        self,
        submission: Submission,
        *,
        objection: Objection | None = None,
        scanned: BaselineChange | None = None,
        retried: int | None = None,
    ) -> Future[Receipt]:
        self.supervisor.wake()  # first, so that the actor is there by the acknowledgement
        return self.intake.accept(submission, objection, scanned, retried)

    def flush(self, *, give_up: bool, reason: CloseReason = CloseReason.FLUSH) -> Future[None]:
        return self.supervisor.request(Flush(Future(), give_up, reason))

    def sync(self, work: WorkClass, *, at_once: bool = False) -> Future[None]:
        return self.supervisor.request(Sync(Future(), work, at_once))

    def when_idle(self) -> Future[None]:
        return self.supervisor.request(WhenIdle(Future()))

    def handled(self) -> Future[None]:
        return self.supervisor.request(WhenIdle(Future(), mailbox_only=True))

    def set_suspended(self, suspended: bool) -> None:
        """A push that is under way gets a moment to end."""
        self.backlog.context.journal.set_suspended(self.backlog.id, suspended).result()
        self.handled().exception()
        if suspended:
            self.supervisor.await_publication(_PUSH_PATIENCE)
            self._await_peers_push()
            self.handled().exception()
        elif self.publisher.two_way:
            self.sync(WorkClass.INTERACTIVE, at_once=True)

    def stop(self) -> None:
        self.intake.close()
        self.supervisor.stop()

    def _await_peers_push(self) -> None:
        journal, deadline = self.backlog.context.journal, time.monotonic() + _PUSH_PATIENCE
        while self.supervisor.is_held_by_peer and time.monotonic() < deadline:
            if not journal.push_in_doubt(self.backlog.id):
                return
            time.sleep(ASKING_INTERVAL)
