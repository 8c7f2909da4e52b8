"""A branch's way in: credit against its budget, then the journal, then a receipt."""

from concurrent.futures import Future

from branchworker.events.errors import Closed, Paused, StateError
from branchworker.workers.backlog import Backlog
from branchworker.workers.gate import Gate
from branchworker.workers.journal.appends import Appended, Repeated
from branchworker.workers.journal.baseline import BaselineChange
from branchworker.workers.journal.catalog import Health
from branchworker.workers.journal.interface import Objection
from branchworker.workers.receipts import Receipt
from branchworker.workers.submissions import Submission


class Intake:
    """Every member has one for the branch, whoever holds its lease. Safe on any thread."""

    def __init__(self, backlog: Backlog) -> None:
        self._context = backlog.context
        self._branch, self._name = backlog.id, backlog.name
        self.gate = Gate(self._context.limits.backlog_budget)

    def accept(
        self,
        submission: Submission,
        objection: Objection | None,
        scanned: BaselineChange | None,
        retried: int | None,
    ) -> Future[Receipt]:
        """Never blocks. The result is there once the edits are durable."""
        context = self._context
        context.journal.check_takes(submission)
        receipt: Future[Receipt] = Future()
        receipt.set_running_or_notify_cancel()  # a caller who leaves does not take it back
        target, cost = submission.policy.target, submission.cost

        def proceed() -> None:
            context.journal.append(
                self._branch,
                submission,
                context.clock.wall,
                objection=objection,
                scanned=scanned,
                retried=retried,
            ).add_done_callback(acknowledge)

        def acknowledge(stored: Future[Appended | Repeated]) -> None:
            self.gate.leave(target, cost)
            if (error := stored.exception()) is not None:
                receipt.set_exception(error)
            else:
                receipt.set_result(context.receipts.issue(*stored.result()[:2], target))

        # The window of a scan under way cannot close, so waiting for room would never end.
        self.gate.enter(
            target, cost, proceed, receipt.set_exception, waits=not submission.continues
        )
        self.end_hopeless_waits()
        return receipt

    def end_hopeless_waits(self) -> None:
        """No room is made while the database is away."""
        try:
            self._context.journal.check_in_reach()
        except StateError as error:
            self.gate.turn_away(error)

    def follow_health(self, health: Health) -> None:
        def paused() -> Paused:
            retry_after = max((health.retry_at or 0) - self._context.clock.wall(), 1.0)
            cause = health.error or "it is suspended, or catching up"
            return Paused(
                f"branch {self._name} takes no edits until its backlog is published: {cause}",
                retry_after,
            )

        if health.paused:
            self.gate.pause(paused)
        else:
            self.gate.resume()

    def close(self) -> None:
        self.gate.close(lambda: Closed("the service is closed"))
