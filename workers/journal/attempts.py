"""Attempts: a head, and what it means for each pending write if it lands."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from branchworker.events.outcomes import Conflict
from branchworker.workers.journal import catalog, pending
from branchworker.workers.journal.leases import Overruled
from branchworker.workers.journal.sql import NO_LIMIT, Connection

conflict_row = attrgetter("path", "resolution", "copy", "driver")
"""As it is stored. `dataclasses.astuple` takes fifty times as long."""


@dataclass(slots=True)
class Verdict:
    """What a head does with one pending write. Paths are text, because this is stored as JSON."""

    last: int
    commit: str | None = None
    subject: str = ""
    only: list[str] | None = None  # the paths that it covers, when not all
    conflicts: list[Conflict] = field(default_factory=list)
    refused: dict[str, tuple[str, str]] = field(default_factory=dict)  # reason, blob found
    spared: list[int] = field(default_factory=list)  # edits of a refused path that did go through


@dataclass(slots=True)
class Attempt:
    head: str | None
    parent: str | None
    verdicts: list[Verdict]
    in_clone: bool = False
    id: int = 0
    answered: bool = False  # the remote said no, or was never reached
    running_at: float = 0.0  # its push was under way then, and was not seen to end
    cut_short: bool = False  # we gave up on the push that it shared with others

    @property
    def through(self) -> int:
        """The end of the last write that it covers whole."""
        return max((it.last for it in self.verdicts if it.only is None), default=0)


def record(db: Connection, branch: int, attempt: Attempt) -> int:
    verdicts = _encoded(attempt.verdicts)
    ((number,),) = db.execute(
        "INSERT INTO attempts (branch, head, parent, verdicts, in_clone, running_at)"
        " VALUES (?, ?, ?, ?, ?, ?) RETURNING id",
        (branch, attempt.head, attempt.parent, verdicts, attempt.in_clone, attempt.running_at),
    ).fetchall()
    return int(number)


def record_push(
    db: Connection,
    branch: int,
    attempt: Attempt,
    outdated: Sequence[Attempt],
    first_runs: Mapping[int, dict[bytes, str]],
) -> None:
    if catalog.branch(db, branch).suspended:  # by another member, a moment ago
        raise Overruled("the branch is suspended")
    forget(db, branch, outdated)
    if running_at := max((it.running_at for it in outdated if not it.answered), default=0):
        db.execute(  # those that repeat them take over the doubt
            "UPDATE attempts SET running_at = :at WHERE branch = :branch AND running_at < :at",
            {"at": running_at, "branch": branch},
        )
    attempt.id = record(db, branch, attempt)
    for last, changed in first_runs.items():
        pending.store_first_run(db, last, changed)


def update(db: Connection, attempt: Attempt) -> None:
    db.execute(
        "UPDATE attempts SET verdicts = ?, in_clone = ? WHERE id = ?",
        (_encoded(attempt.verdicts), attempt.in_clone, attempt.id),
    )


def load(db: Connection, branch: int, *, newest: int = NO_LIMIT) -> list[Attempt]:
    """Oldest first."""
    rows = db.execute(
        "SELECT head, parent, verdicts, in_clone, id, answered, running_at, cut_short"
        " FROM attempts WHERE branch = ? ORDER BY id DESC LIMIT ?",
        (branch, newest),
    ).fetchall()
    return [
        Attempt(head, parent, _decoded(verdicts), bool(taken), key, bool(answered), at, bool(cut))
        for head, parent, verdicts, taken, key, answered, at, cut in reversed(rows)
    ]


def recorded_through(db: Connection, branch: int) -> int:
    """The end of the last window that a clone's own branch has taken."""
    recorded = [it for it in load(db, branch, newest=2) if it.in_clone]
    return recorded[-1].verdicts[-1].last if recorded else 0


def end_push(db: Connection, branch: int, attempt: Attempt) -> None:
    db.execute(
        "UPDATE attempts SET answered = ?, running_at = ?, cut_short = ?"
        " WHERE branch = ? AND id = ?",
        (attempt.answered, attempt.running_at, attempt.cut_short, branch, attempt.id),
    )


def in_doubt(db: Connection, branch: int) -> float | None:
    """The latest `running_at` of the pushes that got no answer. None if all did."""
    query = "SELECT max(running_at) FROM attempts WHERE branch = ? AND answered = 0"
    running_at: float | None = db.execute(query, (branch,)).fetchone()[0]
    return running_at


def forget(db: Connection, branch: int, attempts: Sequence[Attempt]) -> None:
    query = "DELETE FROM attempts WHERE branch = ? AND id = ?"
    db.executemany(query, [(branch, attempt.id) for attempt in attempts])


def _encoded(verdicts: list[Verdict]) -> str:
    rows = [
        (v.last, v.commit, v.subject, v.only, v.conflicts, v.refused, v.spared) for v in verdicts
    ]
    return json.dumps(rows, default=conflict_row)


def _decoded(verdicts: str) -> list[Verdict]:
    return list(map(_verdict, json.loads(verdicts)))


def _verdict(row: list[Any]) -> Verdict:
    last, commit, subject, only, conflicts, refused, spared = row
    return Verdict(
        last,
        commit,
        subject,
        only,
        [Conflict(*conflict) for conflict in conflicts],
        {path: (reason, found) for path, (reason, found) in refused.items()},
        spared,
    )
