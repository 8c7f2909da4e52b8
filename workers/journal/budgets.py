"""What each target's unpublished work on a branch costs, counted as it comes and goes."""

from collections.abc import Mapping, Sequence

from branchworker.workers.journal.bulk import with_values
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.sql import Connection
from branchworker.workers.submissions import ITEM_OVERHEAD


def costs(db: Connection, branch: int) -> dict[str, int]:
    return dict(db.execute("SELECT target, cost FROM backlogs WHERE branch = ?", (branch,)))


def charge(db: Connection, charges: Sequence[tuple[int, str, int]]) -> list[int]:
    """Each is a branch, a target and a cost. Return that target's total after each."""
    sums: dict[tuple[int, str], int] = {}
    for branch, target, cost in charges:
        sums[branch, target] = sums.get((branch, target), 0) + cost
    rows = with_values(
        db,
        "INSERT INTO backlogs {values} ON CONFLICT (branch, target)"
        " DO UPDATE SET cost = backlogs.cost + excluded.cost RETURNING branch, target, cost",
        [(*key, cost) for key, cost in sums.items()],
    )
    running = {(branch, target): total - sums[branch, target] for branch, target, total in rows}
    totals = []
    for branch, target, cost in charges:
        running[branch, target] += cost
        totals.append(running[branch, target])
    return totals


def refund(db: Connection, branch: int, freed: Mapping[str, int]) -> None:
    if any(it <= 0 for it in charge(db, [(branch, name, -cost) for name, cost in freed.items()])):
        db.execute("DELETE FROM backlogs WHERE branch = ? AND cost <= 0", (branch,))


def recount(db: Connection) -> None:
    """An empty commit of its own is an item too."""
    db.execute("DELETE FROM backlogs")
    db.execute(
        "INSERT INTO backlogs SELECT branch, target, sum(coalesce(length(content), 0) + ?)"
        " FROM receipts INDEXED BY open_receipts"
        f" LEFT JOIN edits ON seq BETWEEN first AND last AND {VISIBLE}"
        " WHERE settled_at IS NULL AND kind != 'save' GROUP BY branch, target",
        (ITEM_OVERHEAD,),
    )
