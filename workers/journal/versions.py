"""Versions that a caller may name as a base, although the branch's history may lack them.

One that was replaced within its window, or merged, is in no commit, so its content is kept here.
"""

from branchworker.events.edits import FROM_FOLDER, REGULAR
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.sql import Connection

UNREAD_BYTES = 64 * 2**20
"""Per target, of the versions that only their writer has seen. Past it, the oldest go."""

_ROW_OVERHEAD = 256


def note_read(db: Connection, branch: int, path: bytes, oid: str, now: float) -> None:
    db.execute(
        "INSERT INTO versions (branch, path, oid, kept_at) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (branch, path, oid)"
        " DO UPDATE SET kept_at = excluded.kept_at, target = NULL, position = NULL",
        (branch, path, oid, now),
    )


def keep(db: Connection, branch: int, target: str, seqs: list[int], now: float) -> None:
    """Of these edits, those that can be merged from. A folder never names its older versions."""
    query = "SELECT coalesce(max(position), 0) FROM versions WHERE target = ?"
    (position,) = db.execute(query, (target,)).fetchone()
    for seq in seqs:
        path, oid, mode, flags, size, was_read = db.execute(
            "SELECT path, oid, mode, flags, length(content), EXISTS (SELECT 1 FROM versions"
            "  WHERE (branch, path, oid) = (?, edits.path, edits.oid) AND target IS NULL)"
            " FROM edits WHERE seq = ?",
            (branch, seq),
        ).fetchone()
        if mode not in REGULAR or (flags & FROM_FOLDER and not was_read):
            continue
        position += 0 if was_read else size + _ROW_OVERHEAD
        unread = (None, None) if was_read else (target, position)
        db.execute(
            "INSERT INTO versions SELECT ?, ?, ?, ?, ?, ?, content FROM edits"
            " WHERE seq = ? AND instr(substr(content, 1, 8000), ?) = 0"  # as Git tells text
            " ON CONFLICT (branch, path, oid) DO UPDATE SET kept_at = excluded.kept_at,"
            " target = excluded.target, position = excluded.position, content = excluded.content",
            (branch, path, oid, now, *unread, seq, b"\0"),
        )
    db.execute(
        "DELETE FROM versions WHERE target = ? AND position <= ?", (target, position - UNREAD_BYTES)
    )


_EVERYWHERE = (
    "SELECT content FROM versions WHERE (branch, path, oid) = (:branch, :path, :oid)"
    " UNION ALL SELECT content FROM substitutes WHERE (branch, path, oid) = (:branch, :path, :oid)"
    # A clone commits an edit long before it settles.
    " UNION ALL SELECT content FROM edits INDEXED BY edits_by_path"
    f"  WHERE path = :path AND seq BETWEEN :low AND :high AND oid = :oid AND {VISIBLE}"
    " UNION ALL SELECT content FROM refused"
    "  WHERE seq BETWEEN :low AND :high AND path = :path AND oid = :oid"
)


def is_known(db: Connection, branch: int, path: bytes, oid: str) -> bool:
    query = f"SELECT 1 FROM ({_EVERYWHERE}) AS found LIMIT 1"
    return db.execute(query, _named(branch, path, oid)).fetchone() is not None


def content(db: Connection, branch: int, path: bytes, oid: str) -> bytes | None:
    query = f"SELECT content FROM ({_EVERYWHERE}) AS found WHERE content IS NOT NULL LIMIT 1"
    row = db.execute(query, _named(branch, path, oid)).fetchone()
    return None if row is None else row[0]


def _named(branch: int, path: bytes, oid: str) -> dict[str, object]:
    low, high = sequence_range(branch)
    return {"branch": branch, "path": path, "oid": oid, "low": low, "high": high}
