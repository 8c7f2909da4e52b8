"""What each target's unpublished work on a branch costs, counted as it comes and goes."""

from collections.abc import Mapping
from sqlite3 import Connection

from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.submissions import ITEM_OVERHEAD


def costs(db: Connection, branch: int) -> dict[str, int]:
    return dict(db.execute("SELECT target, cost FROM backlogs WHERE branch = ?", (branch,)))


def charge(db: Connection, branch: int, target: str, cost: int) -> int:
    """Return the target's new total."""
    rows = db.execute(
        "INSERT INTO backlogs VALUES (?, ?, ?) ON CONFLICT (branch, target)"
        " DO UPDATE SET cost = backlogs.cost + excluded.cost RETURNING cost",
        (branch, target, cost),
    ).fetchall()
    return int(rows[0][0])


def refund(db: Connection, branch: int, freed: Mapping[str, int]) -> None:
    for target, cost in freed.items():
        if charge(db, branch, target, -cost) <= 0:
            db.execute("DELETE FROM backlogs WHERE branch = ? AND target = ?", (branch, target))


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
