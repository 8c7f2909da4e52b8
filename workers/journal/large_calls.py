"""Storing a large call in slices, between which other calls are acknowledged.

Its rows go to a hidden range some way past the branch's last edit. Calls that are acknowledged
meanwhile take the numbers in between, so the order stays that of acknowledgement. If they use
those up, the call begins again further on. One last, short transaction reveals it.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from branchworker.events.errors import StateError
from branchworker.workers.journal import appends
from branchworker.workers.journal.appends import Appended, Placed, Repeated
from branchworker.workers.journal.bulk import ROWS_PER_SLICE, slices
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.sql import Connection
from branchworker.workers.journal.steps import Steps
from branchworker.workers.submissions import Event, Submission

_ROOM_PER_SLICE = 4 * ROWS_PER_SLICE
_ROOM_GROWTH = 8


class Stage(NamedTuple):
    """How far a call has got. Each step makes a new one, since its transaction may be undone."""

    id: int
    first: int
    room: int
    events: tuple[list[Event], ...] = ()  # of each slice that is stored
    ahead: object = None  # how far earlier calls had got at the last step


def is_needed(submission: Submission) -> bool:
    edits = submission.edits
    return len(edits) > 1 and next(_slices_of(submission)).stop < len(edits)


def store(
    write: Callable[..., Future[Any]],
    member: int,
    branch: int,
    submission: Submission,
    finish: Callable[[Connection, Stage], Appended | Repeated],
) -> Steps[Appended | Repeated]:
    """Once the slices are in, `finish` may reveal them. Otherwise they are left to be swept."""
    staging = _Staging(member, branch, submission)

    def step(db: Connection, stage: Stage | None) -> Stage | Appended | Repeated:
        if stage is not None and staging.is_ready(db, stage):
            return finish(db, stage)
        return staging.advance(db, stage)

    stage: Stage | None = None
    try:
        while True:
            may_end = staging.is_stored(stage)
            result = yield write(partial(step, stage=stage), *(branch,) * may_end, durable=may_end)
            if isinstance(result, Appended | Repeated):
                return result
            stage = result
    finally:
        if stage is not None:
            write(partial(_abandon, stage=stage), durable=False)


def reveal(db: Connection, stage: Stage) -> Placed:
    """The same transaction must give the rows their receipt."""
    _change(db, "DELETE FROM hidden", stage=stage)
    return Placed(stage.first, stage.events)


class _Staging:
    def __init__(self, member: int, branch: int, submission: Submission) -> None:
        self._member = member
        self._branch = branch
        self._submission = submission
        self._slices = list(_slices_of(submission))

    def is_stored(self, stage: Stage | None) -> bool:
        return stage is not None and len(stage.events) == len(self._slices)

    def is_ready(self, db: Connection, stage: Stage) -> bool:
        """It waits for earlier calls while they move, since to pass one makes that begin again."""
        return (
            self.is_stored(stage)
            and not self._is_passed(db, stage)
            and self._ahead(db, stage) in ([], stage.ahead)
        )

    def advance(self, db: Connection, stage: Stage | None) -> Stage:
        if stage is None:
            return self._reserve(db, _ROOM_PER_SLICE * len(self._slices))
        if self._is_passed(db, stage):
            _abandon(db, stage)
            return self._reserve(db, stage.room * _ROOM_GROWTH)
        if self.is_stored(stage):
            return stage._replace(ahead=self._ahead(db, stage))
        part = self._slices[len(stage.events)]
        events = appends.insert(db, self._submission, part, stage.first + part.start)
        _change(db, "UPDATE hidden SET stored = ?", part.stop, stage=stage)
        return stage._replace(events=(*stage.events, events))

    def _is_passed(self, db: Connection, stage: Stage) -> bool:
        return appends.last_seq(db, self._branch) >= stage.first

    def _ahead(self, db: Connection, stage: Stage) -> list[tuple[int, int]]:
        return db.execute(
            "SELECT id, stored FROM hidden WHERE stored IS NOT NULL AND low BETWEEN ? AND ?"
            " ORDER BY id",
            (sequence_range(self._branch)[0], stage.first - 1),
        ).fetchall()

    def _reserve(self, db: Connection, room: int) -> Stage:
        (highest,) = db.execute(
            "SELECT coalesce(max(high), 0) FROM hidden WHERE low BETWEEN ? AND ?",
            sequence_range(self._branch),
        ).fetchone()
        first = max(appends.last_seq(db, self._branch), highest) + room
        ((number,),) = db.execute(
            "INSERT INTO hidden (low, high, stored, member) VALUES (?, ?, 0, ?) RETURNING id",
            (first, first + len(self._submission.edits) - 1, self._member),
        ).fetchall()
        return Stage(number, first, room)


def _slices_of(submission: Submission) -> Iterator[slice]:
    return slices(len(edit.content) for edit in submission.edits)


def _change(db: Connection, statement: str, *values: int, stage: Stage) -> None:
    query = f"{statement} WHERE id = ? AND stored IS NOT NULL"
    if not db.execute(query, (*values, stage.id)).rowcount:
        raise StateError("part of this call was swept before it was whole; send it again")


def _abandon(db: Connection, stage: Stage) -> None:
    db.execute("UPDATE hidden SET stored = NULL WHERE id = ?", (stage.id,))
