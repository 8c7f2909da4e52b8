"""Reading what a settlement covers. For many edits, this is done before its transaction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from branchworker.events.text import to_bytes
from branchworker.workers.journal import catalog, refused, versions
from branchworker.workers.journal.appends import settled_through
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.bulk import ROWS_PER_SLICE, slices
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.sql import Connection

Row = tuple[int, int, bytes, int, str | None, int]  # seq, receipt, path, size, base, flags

_VERSIONS_PER_SLICE = 100  # each takes two statements


class Basis(NamedTuple):
    """What a coverage rests on."""

    writes: list[Any]
    substituted: set[bytes]


@dataclass(slots=True)
class Covered:
    """One pending write's edits. Most need only be counted."""

    notable: list[Row] = field(default_factory=list)
    plain: list[tuple[int, int, int]] = field(default_factory=list)  # receipt, count, bytes
    replaced: list[Row] = field(default_factory=list)  # plain ones, by a later edit of the path


class Coverage(NamedTuple):
    basis: Basis
    by_write: dict[int, Covered]


def basis_of(db: Connection, branch: int, verdicts: Sequence[Verdict]) -> Basis:
    writes = db.execute(
        "SELECT last, first, policy, author, date, reason, request FROM pending"
        " WHERE last BETWEEN ? AND ? ORDER BY last",
        (verdicts[0].last, verdicts[-1].last),
    ).fetchall()
    return Basis(writes, {path for path, _ in refused.substitutes(db, branch)})


def take(db: Connection, branch: int, verdicts: Sequence[Verdict], basis: Basis) -> Coverage:
    troubled = set(basis.substituted)
    for verdict in verdicts:
        if verdict.refused or verdict.conflicts:
            troubled.update(map(to_bytes, (*verdict.refused, *(c.path for c in verdict.conflicts))))
    divided = {verdict.last for verdict in verdicts if verdict.only is not None}
    by_write = {}
    for last, rows in _rows_by_write(db, branch, basis.writes).items():
        covered = by_write[last] = Covered()
        if last in divided or len(rows) == 1:
            covered.notable = rows
            continue
        covered.notable = [row for row in rows if row[2] in troubled]
        plain = [row for row in rows if row[2] not in troubled]
        for receipt, run in groupby(plain, itemgetter(1)):
            sizes = [row[3] for row in run]
            covered.plain.append((receipt, len(sizes), sum(sizes)))
        final = {row[2]: row for row in plain}
        covered.replaced = [row for row in plain if row is not final[row[2]]]
    return Coverage(basis, by_write)


def take_ahead(
    db: Connection, branch: int, verdicts: Sequence[Verdict], now: float
) -> tuple[Coverage | None, list[Callable[[Connection], None]]]:
    """None for few edits. It comes with slices that keep the replaced versions, to run first."""
    if not verdicts or verdicts[-1].last - settled_through(db, branch) <= ROWS_PER_SLICE:
        return None, []
    found = take(db, branch, verdicts, basis_of(db, branch, verdicts))
    policies = catalog.policies(db, branch)
    keeping: list[Callable[[Connection], None]] = []
    for last, _, policy, *_ in found.basis.writes:
        covered = found.by_write[last]
        rows, covered.replaced = covered.replaced, []
        keep = partial(versions.keep, branch=branch, target=policies[policy].target, now=now)
        for part in slices((row[3] for row in rows), _VERSIONS_PER_SLICE):
            keeping.append(partial(keep, seqs=[row[0] for row in rows[part]]))
    return found, keeping


def _rows_by_write(db: Connection, branch: int, writes: list[Any]) -> dict[int, list[Row]]:
    rows: dict[int, list[Row]] = {write[0]: [] for write in writes}
    if not writes:
        return rows
    span = writes[0][1], writes[-1][0]
    calls = iter(
        db.execute(
            "SELECT last, id FROM receipts WHERE branch = ? AND settled_at IS NULL AND last >= ?"
            " AND first <= ? AND kind != 'save' ORDER BY last",
            (branch, *span),
        ).fetchall()
    )
    ends, write_ends, call_ends, receipt = iter(rows), 0, 0, 0
    for seq, path, size, base, flags in db.execute(
        "SELECT seq, path, length(content), base, flags FROM edits"
        f" WHERE seq BETWEEN ? AND ? AND {VISIBLE} ORDER BY seq",
        span,
    ):
        while seq > write_ends:
            write_ends = next(ends)
        while seq > call_ends:
            call_ends, receipt = next(calls)
        rows[write_ends].append((seq, receipt, path, size, base, flags))
    return rows
