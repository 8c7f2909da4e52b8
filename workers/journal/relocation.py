"""Follows a plain folder that has been renamed, and the state directory that is named after it."""

import json
from typing import NamedTuple, TypeVar

from branchworker.workers.journal.sql import Connection

T = TypeVar("T")
Pair = tuple[T, T]


class Origin(NamedTuple):
    root: bytes
    identity: str


def plain_folders(db: Connection) -> list[Origin]:
    """Those that have been scanned."""
    rows = db.execute(
        "SELECT DISTINCT root, inode FROM folders JOIN branches ON branches.id = branch"
        " WHERE is_clone = 0 AND inode IS NOT NULL ORDER BY root, inode"
    )
    return [Origin(root, inode.partition(" ")[0]) for root, inode in rows]


def move_folder(db: Connection, old: bytes, new: bytes) -> None:
    db.execute("UPDATE folders SET root = ? WHERE root = ?", (new, old))


def move_state(
    db: Connection, *, folder: Pair[bytes], target: Pair[str], remote: Pair[str]
) -> None:
    """Each is an old name and a new one."""
    move_folder(db, *folder)
    _rename_target(db, *target)
    _move_remote(db, *remote)


def _rename_target(db: Connection, old: str, new: str) -> None:
    db.execute("UPDATE targets SET name = ? WHERE name = ?", (new, old))
    for table in ("policies", "receipts", "versions", "backlogs"):
        db.execute(f"UPDATE {table} SET target = ? WHERE target = ?", (new, old))


def _move_remote(db: Connection, old: str, new: str) -> None:
    """For a local repository, whose path is both its URL and its key."""
    rows = db.execute("SELECT id, settings FROM branches WHERE remote = ?", (old,)).fetchall()
    db.executemany(
        "UPDATE branches SET remote = ?, settings = ? WHERE id = ?",
        [(new, json.dumps(json.loads(it) | {"url": new}), branch) for branch, it in rows],
    )
