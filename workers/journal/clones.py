"""A clone's branch and its files' origins, each change of them in one transaction."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from branchworker.workers.journal import attempts, baseline, pending
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.sql import Connection

Successors = Mapping[str, Sequence[Mapping[str, Any]]]
"""For each old commit, those that take its place: as changes to its verdict, for receipts."""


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
    replayed: Successors,
    *,
    taken: bool,
) -> None:
    for earlier in attempts.load(db, branch) if replayed else ():
        earlier.verdicts = [
            replace(verdict, **changes)
            for verdict in earlier.verdicts
            for changes in replayed.get(verdict.commit or "", [{}])
        ]
        attempts.update(db, earlier)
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
