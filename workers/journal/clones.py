"""A clone's branch and its files' origins, each change of them in one transaction."""

from collections.abc import Callable, Mapping, Set
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.workers.journal import attempts, baseline, pending
from branchworker.workers.journal.attempts import Attempt, Verdict
from branchworker.workers.journal.baseline import Seen


class Origins(NamedTuple):
    """Files that derive from HEAD again, and those that derive from the version in their row."""

    branch: int
    folder: int
    released: Set[bytes]
    after: int  # the released files' later edits are out of date
    rows: Mapping[bytes, Seen]


def set_origins(db: Connection, origins: Origins) -> set[bytes]:
    """Return the paths whose edits were voided."""
    edits = pending.edits_after(db, origins.branch, origins.after) if origins.released else []
    voided = {it.seq: it.path for it in edits if it.path in origins.released and it.seq is not None}
    pending.void(db, list(voided))
    baseline.forget(db, origins.folder, origins.released)
    baseline.remember(db, origins.folder, origins.rows)
    return set(voided.values())


def begin_move(db: Connection, attempt: Attempt, origins: Origins) -> set[bytes]:
    attempt.id = attempts.record(db, origins.branch, attempt)
    return set_origins(db, origins)


def end_move(
    db: Connection,
    branch: int,
    folder: int,
    attempt: Attempt,
    replayed: Mapping[str, str | None],
    *,
    taken: bool,
) -> None:
    """`replayed` has the commit that takes the place of each old one, for receipts to name."""

    def successor(verdict: Verdict) -> list[Verdict]:
        verdict.commit = replayed.get(verdict.commit or "", verdict.commit)
        return [verdict]

    if replayed:
        replace_verdicts(db, branch, successor)
    attempt.in_clone = True
    if taken:
        baseline.set_clone_head(db, folder, attempt.head)
    if taken and attempt.verdicts:
        attempts.update(db, attempt)
    else:
        attempts.forget(db, branch, [attempt])


def follow_head(db: Connection, head: str | None, origins: Origins) -> None:
    set_origins(db, origins)
    baseline.set_clone_head(db, origins.folder, head)


def replace_verdicts(
    db: Connection, branch: int, successors: Callable[[Verdict], list[Verdict]]
) -> None:
    for attempt in attempts.load(db, branch):
        attempt.verdicts = [part for it in attempt.verdicts for part in successors(it)]
        attempts.update(db, attempt)
