"""Gives a member's signs of life, which also show whether the database is in reach."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from loguru import logger

from branchworker.admission import Threads
from branchworker.events.errors import StateError
from branchworker.workers.journal.postgres import turns
from branchworker.workers.journal.postgres.connection import Address, Connection
from branchworker.workers.journal.postgres.members import Members
from branchworker.workers.journal.postgres.pool import Pool

INTERVAL = 0.5
PATIENCE = 3.0


class Heartbeat:
    """It needs no turn to write, so a member that waits for one is not taken for dead."""

    def __init__(
        self, address: Address, pool: Pool, members: Members, is_kept_waiting: Callable[[], bool]
    ) -> None:
        self.has_returned = False
        self._name = address.name
        self._pool = pool
        self._members = members
        self._is_kept_waiting = is_kept_waiting
        self._db = Connection(address, address.connect)
        self._asking = Threads(1, "branchworker-beat")  # since a statement's wait has no end
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="branchworker-heart", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """The others hear at once that this member has left, if the database is there."""
        self._stopped.set()
        self._thread.join()
        self._asking.close()
        self._db.close()

    def _run(self) -> None:
        pool = self._pool
        while not self._stopped.wait(INTERVAL) and pool.given_up is None:
            if not self._ask(self._beat):
                continue
            if pool.away is not None:
                logger.warning("In touch again with {}", self._name)
                self._members.note_absence()
                pool.away = None
            pool.cut_the_stuck()
            if pool.has_stumbled:
                pool.has_stumbled, self.has_returned = False, True
        if pool.away is None:
            self._ask(lambda: self._members.leave(self._db))

    def _beat(self) -> None:
        if self._members.beat(self._db):
            self._members.note_absence()
            self._pool.stumble()
        elif self._is_kept_waiting():
            turns.end_those_of_the_silent(self._db)

    def _ask(self, question: Callable[[], None]) -> bool:
        asked: Future[None] | None = None
        try:
            (asked := self._asking.submit(question)).result(PATIENCE)
        except TimeoutError:
            why = f"{self._name} has not answered for {PATIENCE:g} s"
        except (StateError, RuntimeError) as error:  # the second, if no thread can be started
            why = str(error)
        else:
            return True
        if self._pool.away is None:
            logger.error("No edit is accepted for now: {}", why)
        self._pool.lose_touch(why)
        while asked is not None and not asked.done():  # it may connect again, and wait again
            self._db.cut()
            wait([asked], PATIENCE)
        return False
