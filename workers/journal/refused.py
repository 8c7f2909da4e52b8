"""Writes that were set aside, and the substitute bases that let later edits build on them."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from branchworker.events.edits import (
    ABSENT,
    AS_SUBMITTED,
    BLIND,
    DELETED,
    FROM_FOLDER,
    PRUNED,
    Edit,
)
from branchworker.events.errors import NotFound
from branchworker.events.outcomes import RefusedWrite
from branchworker.events.text import printable, to_bytes, to_text
from branchworker.workers.journal import erasures, pending
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.sql import Connection

Substitutes = dict[tuple[bytes, str], str | None]
"""For a (path, blob) that never reached the branch: the base to use instead, or None if it was
merged and its content is kept."""

REPLACING = (
    "ON CONFLICT (branch, path, oid)"
    " DO UPDATE SET instead = excluded.instead, content = excluded.content"
)


class SetAside(NamedTuple):
    target: str
    message: str | None
    edits: list[Edit]


def set_aside(
    db: Connection,
    branch: int,
    edits: Iterable[tuple[int, bytes]],
    refusals: dict[str, tuple[str, str]],
    *,
    policy: int,
    author: str,
    atomic: bool,
    message: str | None,
    now: float,
) -> None:
    """Copy these (sequence number, path) edits out of the backlog.

    A refused file that has no edit was to be pruned by a resync, and is kept as a deletion.
    """
    (newest,) = db.execute("SELECT refused FROM counters").fetchone()
    ids: dict[bytes, int] = {}
    previous: dict[bytes, str] = {}
    for seq, path in edits:
        reason, found = refusals[to_text(path)]
        shared_id = ids.setdefault(b"" if atomic else path, newest + 1 + len(ids))
        (edit,) = pending.stored_edits(db, seq, seq)
        # With a base, a retry merges with what came later instead of undoing it. Base each edit
        # on the path's previous one, so that a retry does not conflict with itself.
        base = edit.made_from or previous.get(path, found)
        blind = BLIND if edit.base is None and edit.expect is None else 0
        db.execute(
            "INSERT INTO refused SELECT seq, ?, ?, ?, ?, ?, path, author, mode, oid, ?,"
            f" flags & {AS_SUBMITTED} | ?, content, expect FROM edits WHERE seq = ?",
            (shared_id, policy, message, printable(reason), now, base, blind, seq),
        )
        previous[path] = edit.oid
        if edit.has_substitute:
            db.execute(
                "INSERT INTO substitutes VALUES (:branch, :path, :oid, coalesce((SELECT"
                "  instead FROM substitutes WHERE (branch, path, oid) = (:branch, :path, :base)),"
                f" :base), NULL) {REPLACING}",
                {"branch": branch, "path": path, "oid": edit.oid, "base": base},
            )
    pruned = [
        (to_bytes(name), printable(reason), found)
        for name, (reason, found) in refusals.items()
        if found != ABSENT and to_bytes(name) not in previous
    ]
    if atomic and pruned:
        shared = (ids.setdefault(b"", newest + 1), policy, message)
        db.executemany(
            f"INSERT INTO refused VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {PRUNED}, ?, NULL)",
            [
                (seq, *shared, reason, now, path, author, DELETED, ABSENT, found, b"")
                for seq, (path, reason, found) in enumerate(pruned, _spare_seq(db, branch))
            ],
        )
    db.execute("UPDATE counters SET refused = refused + ?", (len(ids),))


def _spare_seq(db: Connection, branch: int) -> int:
    """From the upper half of the branch's range, which its edits never reach."""
    low, high = sequence_range(branch)
    middle = (low + high) // 2
    query = "SELECT max(seq) FROM refused WHERE seq BETWEEN ? AND ?"
    return int(db.execute(query, (middle, high)).fetchone()[0] or middle) + 1


def keep_merged(db: Connection, branch: int, seq: int) -> None:
    db.execute(
        "INSERT INTO substitutes SELECT ?, path, oid, NULL, content FROM edits"
        f" WHERE seq = ? {REPLACING}",
        (branch, seq),
    )


def supersede(db: Connection, branch: int, path: bytes, flags: int) -> None:
    """A newer version of the path was published, so its substitutes have served their purpose.

    If it came from a folder, that folder's refused versions go too: its owner has fixed or
    removed the file.
    """
    db.execute("DELETE FROM substitutes WHERE branch = ? AND path = ?", (branch, path))
    db.execute(
        "DELETE FROM refused WHERE seq BETWEEN ? AND ? AND path = ? AND flags & ? != 0",
        (*sequence_range(branch), path, flags & FROM_FOLDER),
    )


def substitutes(db: Connection, branch: int) -> Substitutes:
    rows = db.execute("SELECT path, oid, instead FROM substitutes WHERE branch = ?", (branch,))
    return {(path, oid): instead for path, oid, instead in rows}


def listing(
    db: Connection, target: str | None = None, branch: int | None = None
) -> list[RefusedWrite]:
    rows = db.execute(
        "SELECT refused.id, target, author, reason, refused_at, path FROM refused"
        " JOIN policies ON policies.id = policy WHERE coalesce(?, target) = target"
        " AND coalesce(?, branch) = branch ORDER BY refused.id, seq",
        (target, branch),
    )
    writes = []
    for refused_id, group in groupby(rows, key=lambda row: row[0]):
        edits = list(group)
        _, name, author, reason, refused_at, _ = edits[-1]
        paths = tuple(dict.fromkeys(to_text(edit[-1]) for edit in edits))
        writes.append(RefusedWrite(refused_id, name, author or None, paths, reason, refused_at))
    return writes


def load(db: Connection, refused_id: int) -> tuple[int, int, SetAside]:
    """The write, after the ids of its branch and its policy."""
    rows = db.execute(
        "SELECT branch, policy, target, message,"
        f" path, author, mode, oid, base, flags & {AS_SUBMITTED}, content, expect"
        " FROM refused JOIN policies ON policies.id = policy WHERE refused.id = ? ORDER BY seq",
        (refused_id,),
    ).fetchall()
    if not rows:
        raise _unknown(refused_id)
    branch, policy, target, message = rows[0][:4]
    return branch, policy, SetAside(target, message, [Edit(*row[4:]) for row in rows])


def take_back(db: Connection, refused_id: int) -> None:
    """It is in the backlog again, so later edits can build on it after all."""
    db.execute(
        "DELETE FROM substitutes WHERE (branch, path, oid) IN (SELECT branch, path, oid"
        " FROM refused JOIN policies ON policies.id = policy WHERE refused.id = ?)",
        (refused_id,),
    )
    its = db.execute(
        "SELECT oid, path, base, seq, branch FROM refused JOIN policies ON policies.id = policy"
        " WHERE refused.id = ? ORDER BY seq",
        (refused_id,),
    ).fetchall()
    discard(db, refused_id)
    # A later blind write was to replace this one, and not to conflict with it.
    later = "FROM refused WHERE seq > ? AND seq <= ? AND flags & ? != 0"
    bounds = (its[0][3], sequence_range(its[0][4])[1], BLIND)
    followers = db.execute(f"SELECT seq, path, base {later}", bounds).fetchall()
    final = {path: oid for oid, path, *_ in its}
    bases = {(path, base) for _, path, base, *_ in its}
    db.executemany(
        "UPDATE refused SET base = ? WHERE seq = ?",
        [(final[path], seq) for seq, path, base in followers if (path, base) in bases],
    )


def forget_preconditions(db: Connection, receipt_id: str) -> None:
    """Drop what was set aside of a call's conditional edits."""
    db.execute(
        "DELETE FROM refused WHERE expect IS NOT NULL AND seq IN (SELECT seq FROM receipts"
        " JOIN refused ON seq BETWEEN first AND last WHERE public_id = ?)",
        (receipt_id,),
    )


def discard_for_good(db: Connection, refused_id: int) -> None:
    """With the copies that were kept as bases."""
    its = "FROM refused JOIN policies ON policies.id = policy WHERE refused.id = ?"
    if (row := db.execute(f"SELECT branch {its}", (refused_id,)).fetchone()) is None:
        raise _unknown(refused_id)
    copies = f"(branch, path, oid) IN (SELECT branch, path, oid {its}) AND content IS NOT NULL"
    db.execute(f"DELETE FROM versions WHERE {copies}", (refused_id,))
    discard(db, refused_id)
    erasures.request(db, row[0])


def discard(db: Connection, refused_id: int) -> None:
    if db.execute("DELETE FROM refused WHERE id = ?", (refused_id,)).rowcount == 0:
        raise _unknown(refused_id)


def _unknown(refused_id: int) -> NotFound:
    return NotFound(f"no refused write has the id {refused_id}")
