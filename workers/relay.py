"""Carries a flush through the journal to the member that holds the lease, and its answer back."""

from concurrent.futures import Future

from branchworker.admission import redact
from branchworker.events.errors import BranchworkerError, Unavailable, cause_of
from branchworker.workers.journal.interface import Journal
from branchworker.workers.journal.leases import Lease
from branchworker.workers.journal.standing import Standing
from branchworker.workers.mail import Flush, Suspended, resolve


class Relay:
    """Its supervisor does the locking."""

    def __init__(self, journal: Journal, branch: int) -> None:
        self._journal = journal
        self._branch = branch
        self._asked: dict[Flush, Future[int]] = {}  # with each one's position

    def has(self, flush: Flush) -> bool:
        return flush in self._asked

    def ask(self, flush: Flush) -> None:
        def check(asked: Future[int]) -> None:
            if isinstance(error := asked.exception(), Unavailable) and not flush.give_up:
                self._asked.pop(flush, None)  # it is asked again when the database is back
            elif isinstance(error, Exception):
                resolve(flush.done, error)

        self._asked[flush] = asked = self._journal.ask_flush(self._branch)
        flush.done.add_done_callback(lambda _: self._asked.pop(flush, None))
        asked.add_done_callback(check)

    def forget(self) -> None:
        """This member has the lease now, and answers its flushes itself."""
        self._asked.clear()

    def hear(self, standing: Standing) -> None:
        """One answer serves every flush that was asked before it."""
        record = standing.record
        for flush, asked in list(self._asked.items()):
            if not asked.done() or asked.exception() or asked.result() > record.flush_answered:
                continue
            is_published = standing.oldest_open is None or standing.oldest_open > asked.result()
            if is_published or record.flush_error is None:
                resolve(flush.done)
            elif record.suspended:
                resolve(flush.done, Suspended())
            elif flush.give_up:
                resolve(flush.done, BranchworkerError(record.flush_error))

    def on_behalf(self, lease: Lease, position: int) -> Flush:
        """For the holder's actor: it answers the other members' flushes up to this position."""

        def answer(done: Future[None]) -> None:
            error = done.exception()
            self._journal.answer_flush(lease, position, redact(cause_of(error)) if error else None)

        flush = Flush(Future(), give_up=True)
        flush.done.add_done_callback(answer)
        return flush
