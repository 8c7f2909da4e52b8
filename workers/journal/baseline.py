"""Watched folders, and the version that each of their files was last seen to be."""

import json
from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from branchworker.events.edits import ABSENT, FILE, FROM_FOLDER, UNJUDGED, UNSEEN
from branchworker.events.errors import FolderInUse
from branchworker.events.text import printable
from branchworker.workers.journal import pending
from branchworker.workers.journal.bulk import with_values
from branchworker.workers.journal.members import Members
from branchworker.workers.journal.sql import NO_LIMIT, Connection


class Seen(NamedTuple):
    mode: int
    oid: str
    stamp: bytes


class FolderRecord(NamedTuple):
    id: int
    root: bytes
    inode: str | None
    generation: int
    holding: bool
    problems: list[str]
    home: str = ""


class BaselineChange(NamedTuple):
    folder: int
    seen: Mapping[bytes, Seen] = MappingProxyType({})
    gone: Collection[bytes] = ()
    record: FolderRecord | None = None


def apply(db: Connection, change: BaselineChange) -> None:
    folder(db, change.folder)  # a replica that wakes late may have lost it
    remember(db, change.folder, change.seen)
    forget(db, change.folder, change.gone)
    if change.record is not None:
        _save(db, change.record)


def reset(db: Connection, record: FolderRecord) -> None:
    db.execute("DELETE FROM baseline WHERE folder = ?", (record.id,))
    _save(db, record)


def retract(db: Connection, branch: int, folder_id: int, prefix: bytes, paths: set[bytes]) -> None:
    """Void the waiting edits of these files, as if they had never been read."""
    for path in paths:
        edits = pending.edits_of_path(db, branch, prefix + path, 0)
        pending.void(db, [it.seq for it in edits if it.seq and it.flags & FROM_FOLDER])
    forget(db, folder_id, paths)


def retract_unjudged(
    db: Connection, branch: int, folder_id: int, prefix: bytes, paths: set[bytes]
) -> set[bytes]:
    """The same, once only, and for files that are not new too. Return those that it applied to."""
    bases = {}
    for path in paths:
        edits = pending.edits_of_path(db, branch, prefix + path, 0)
        live = [it for it in edits if it.flags & FROM_FOLDER and not it.is_void]
        if any(it.flags & UNJUDGED for it in live):
            bases[path] = min(live, key=lambda it: it.seq or 0).base or ABSENT
    retract(db, branch, folder_id, prefix, set(bases))
    known = {path: Seen(FILE, it, b"") for path, it in bases.items() if it not in (ABSENT, UNSEEN)}
    remember(db, folder_id, known)
    return set(bases)


def register(
    db: Connection, root: bytes, branch: int, prefix: bytes, target: str, members: Members
) -> FolderRecord:
    """A baseline describes one machine's files. On another machine, the folder starts afresh."""
    key = (root, branch, prefix)
    query = "SELECT id, home FROM folders WHERE (root, branch, prefix) = (?, ?, ?)"
    folder_id, home = db.execute(query, key).fetchone() or (None, members.home)
    if home != members.home:
        if members.has_live_at(home):
            raise FolderInUse(f"{printable(root)} is taken in by another replica, from its disk")
        db.execute("DELETE FROM baseline WHERE folder = ?", (folder_id,))
        db.execute("DELETE FROM folders WHERE id = ?", (folder_id,))
    if folder_id is None or home != members.home:
        insert = "INSERT INTO folders (root, branch, prefix, home) VALUES (?, ?, ?, ?) RETURNING id"
        ((folder_id,),) = db.execute(insert, (*key, members.home)).fetchall()
    db.execute("UPDATE targets SET folder = ? WHERE name = ?", (folder_id, target))
    return folder(db, folder_id)


def sources(db: Connection, remote: str, branch: str) -> list[tuple[bytes, bytes]]:
    """The root and the prefix of each folder that has fed this branch."""
    return db.execute(
        "SELECT root, prefix FROM folders JOIN branches ON branches.id = branch"
        " WHERE remote = ? AND name = ? ORDER BY folders.id",
        (remote, branch),
    ).fetchall()


def folders_of(db: Connection, branch: int, prefix: bytes) -> list[int]:
    query = "SELECT id FROM folders WHERE branch = ? AND prefix = ?"
    return [folder_id for (folder_id,) in db.execute(query, (branch, prefix))]


def folder(db: Connection, folder_id: int) -> FolderRecord:
    query = "SELECT root, inode, generation, holding, problems, home FROM folders WHERE id = ?"
    if (row := db.execute(query, (folder_id,)).fetchone()) is None:
        raise FolderInUse("another replica has taken over the folder; restart this one")
    return FolderRecord._make((folder_id, *row[:3], bool(row[3]), json.loads(row[4]), row[5]))


def _save(db: Connection, record: FolderRecord) -> None:
    db.execute(
        "UPDATE folders SET inode = ?, generation = ?, holding = ?, problems = ? WHERE id = ?",
        (*record[2:5], json.dumps(record.problems), record.id),
    )


def clone_head(db: Connection, folder_id: int) -> str | None:
    query = "SELECT clone_head FROM folders WHERE id = ?"
    head: str | None = db.execute(query, (folder_id,)).fetchone()[0]
    return head


def set_clone_head(db: Connection, folder_id: int, head: str | None) -> None:
    db.execute("UPDATE folders SET clone_head = ? WHERE id = ?", (head, folder_id))


def at(db: Connection, folder_id: int, path: bytes) -> Seen | None:
    row = db.execute(
        "SELECT mode, oid, stamp FROM baseline WHERE folder = ? AND path = ?", (folder_id, path)
    ).fetchone()
    return None if row is None else Seen(*row)


def below(db: Connection, folder_id: int, directory: bytes) -> dict[bytes, Seen]:
    """Every file under a directory; the empty name is the root."""
    query = "SELECT path, mode, oid, stamp FROM baseline WHERE folder = ?"
    if directory:  # "0" is the character after "/"
        bounds = (directory + b"/", directory + b"0")
        rows = db.execute(f"{query} AND path > ? AND path < ?", (folder_id, *bounds))
    else:
        rows = db.execute(query, (folder_id,))
    return {path: Seen(mode, oid, stamp) for path, mode, oid, stamp in rows}


def paths(db: Connection, folder_id: int, most: int = NO_LIMIT) -> list[bytes]:
    query = "SELECT path FROM baseline WHERE folder = ? ORDER BY path LIMIT ?"
    return [path for (path,) in db.execute(query, (folder_id, most))]


def has_more_than(db: Connection, folder_id: int, count: int) -> bool:
    query = "SELECT 1 FROM baseline WHERE folder = ? LIMIT 1 OFFSET ?"
    return db.execute(query, (folder_id, count)).fetchone() is not None


def remember(db: Connection, folder_id: int, files: Mapping[bytes, Seen]) -> None:
    with_values(
        db,
        "INSERT INTO baseline {values} ON CONFLICT (folder, path)"
        " DO UPDATE SET mode = excluded.mode, oid = excluded.oid, stamp = excluded.stamp",
        [(folder_id, path, *seen) for path, seen in files.items()],
    )


def forget(db: Connection, folder_id: int, paths: Iterable[bytes]) -> None:
    db.executemany(
        "DELETE FROM baseline WHERE folder = ? AND path = ?", [(folder_id, path) for path in paths]
    )


def has_folder(db: Connection, branch: int) -> bool:
    return db.execute("SELECT 1 FROM folders WHERE branch = ?", (branch,)).fetchone() is not None
