"""Pending writes: storing closed windows and loading them for a publication."""

import json
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

from branchworker.events.edits import FROM_FOLDER, IN_LFS, KEEP_MODE, LANDED, OUTDATED
from branchworker.events.errors import StateError
from branchworker.events.text import to_bytes, to_text
from branchworker.workers.journal import catalog
from branchworker.workers.journal.bulk import with_values
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.numbering import sequence_range
from branchworker.workers.journal.sql import NO_LIMIT, Connection
from branchworker.workers.rules import Closed
from branchworker.workers.submissions import Kind, Policy

_FIRST_PAGE = 4  # most readers stop at the first
_EDIT = "seq, path, mode, oid, base, flags, length(content), expect"


class StoredEdit(NamedTuple):
    """An edit without its content, which is in the journal at `seq`, or else in the repository."""

    seq: int | None
    path: bytes
    mode: int
    oid: str
    base: str | None
    flags: int
    size: int
    expect: str | None = None

    @property
    def made_from(self) -> str | None:
        """Its base, or the one version that it expects."""
        expected = self.expect[1:].split() if self.expect and self.expect[0] == "=" else []
        return self.base or (expected[0] if len(expected) == 1 else None)

    @property
    def has_substitute(self) -> bool:
        """Once refused: whether a later edit that builds on it may start from where it did.

        A blind write would have replaced whatever it found. These two were not to replace it.
        A folder's next save must bring all of the file, or the two would differ from then on.
        """
        if self.flags & OUTDATED:
            return bool(self.flags & FROM_FOLDER)
        return self.expect is None or self.made_from is not None

    @property
    def is_void(self) -> bool:
        return bool(self.flags & LANDED or (self.base == self.oid and self.flags & KEEP_MODE))


@dataclass(slots=True)
class PendingWrite:
    """What becomes one commit, or none if it changes nothing."""

    last: int
    policy: Policy
    author: str
    date: str
    edits: list[StoredEdit]
    kind: Kind = Kind.EDITS
    message: str | None = None
    prune: bool = False
    first_run: dict[bytes, str] | None = None
    outdated: bool = False  # as an edit may be
    filtered: Mapping[bytes, str] | None = None  # what an earlier plan of all of it found to be
    partial: bool = False  # holds only some of its window's paths
    refusal: str | None = None  # to be set aside rather than committed
    merged_parents: tuple[str, ...] = ()  # of a user's merge commit that is replayed
    origin: str | None = None  # the commit that a replayed one was made on
    allow_empty: bool = False  # a user's empty commit that is replayed

    @property
    def divisible(self) -> bool:
        return self.kind not in (Kind.ATOMIC, Kind.RESYNC)


class Repeats(NamedTuple):
    """Waiting edits, by what the branch shows of them."""

    after: int
    through: int
    landed: list[int | None]
    outdated: list[int | None]


def store_closed(
    db: Connection, branch: int, after: int, closed: Sequence[Closed], now: float, wall: float
) -> None:
    """Windows must be stored in order: a gap would hide edits from every later recovery."""
    updated = db.execute(
        "UPDATE branches SET closed_through = ? WHERE id = ? AND closed_through IN (?, ?)",
        (closed[-1].last, branch, after, 0 if after == sequence_range(branch)[0] else after),
    )
    if updated.rowcount != 1:
        raise StateError("an earlier window could not be stored")
    # In whole seconds, so that a date which stands still is used as it is.
    dates = {at: git_date(wall - int(now - at)) for at in {window.at for window in closed}}
    with_values(
        db,
        "INSERT INTO pending (last, first, policy, author, date, reason, request) {values}",
        [
            (last, first, policy.id, author, dates[at], str(reason), request and request.receipt)
            for policy, author, first, last, reason, at, request, _ in closed
        ],
    )


def git_date(moment: float) -> str:
    moment = max(moment, 0)
    return f"{int(moment)} {time.strftime('%z', time.localtime(moment))}"


def load(
    db: Connection, branch: int, through: int, *, after: int = 0, most: int = NO_LIMIT
) -> list[PendingWrite]:
    policies = catalog.policies(db, branch)
    low, high = sequence_range(branch)
    rows = db.execute(
        "SELECT pending.last, pending.first, pending.policy, pending.author, date, kind, message,"
        " prune, first_run, flags FROM pending LEFT JOIN receipts ON receipts.id = request"
        " WHERE pending.last BETWEEN ? AND ? ORDER BY pending.last LIMIT ?",
        (max(low, after + 1), min(high, through), most),
    ).fetchall()
    if not rows:
        return []
    writes = [
        PendingWrite(
            last, policies[policy], author, date, [], Kind(kind) if kind else Kind.EDITS, message,
            bool(prune), first_run and {to_bytes(p): b for p, b in json.loads(first_run).items()},
            bool(flags and flags & OUTDATED),
        )
        for last, _, policy, author, date, kind, message, prune, first_run, flags in rows
    ]  # fmt: skip
    remaining = iter(writes)
    write = next(remaining)
    for edit in stored_edits(db, rows[0][1], rows[-1][0]):
        while edit[0] > write.last:  # type: ignore[operator]
            write = next(remaining)
        write.edits.append(edit)
    return writes


def use_present_templates(db: Connection, branch: int, writes: Sequence[PendingWrite]) -> None:
    """After a refusal, which may have been over a message that has since been corrected."""
    names = {write.policy.target for write in writes}
    present = {it.policy.target: it for name in names for it in catalog.targets(db, name)}
    for write in writes:
        if (target := present.get(write.policy.target)) and target.branch == branch:
            write.policy = write.policy._replace(template=target.policy.template)


def set_policy(db: Connection, lasts: Sequence[int], policy: int) -> None:
    db.executemany("UPDATE pending SET policy = ? WHERE last = ?", [(policy, it) for it in lasts])


def stored_edits(db: Connection, first: int, last: int) -> list[StoredEdit]:
    rows = db.execute(
        f"SELECT {_EDIT} FROM edits WHERE seq BETWEEN ? AND ? AND {VISIBLE} ORDER BY seq",
        (first, last),
    )
    return list(map(StoredEdit._make, rows))


def edits_after(db: Connection, branch: int, after: int) -> list[StoredEdit]:
    low, high = sequence_range(branch)
    return stored_edits(db, max(low, after + 1), high)


def edits_below(db: Connection, branch: int, directory: bytes, after: int) -> list[StoredEdit]:
    """Oldest first. `directory` is empty or ends with a slash."""
    low, high = sequence_range(branch)
    rows = db.execute(
        f"SELECT {_EDIT} FROM edits WHERE seq BETWEEN ? AND ? AND substr(path, 1, ?) = ?"
        f" AND {VISIBLE} ORDER BY seq",
        (max(low, after + 1), high, len(directory), directory),
    )
    return list(map(StoredEdit._make, rows))


def paths_of(db: Connection, branch: int, target: str, since: int) -> set[bytes]:
    rows = db.execute(
        f"SELECT path FROM receipts JOIN edits ON seq BETWEEN first AND last AND {VISIBLE}"
        " WHERE branch = ? AND settled_at IS NULL AND target = ? AND id > ?",
        (branch, target, since),
    )
    return {path for (path,) in rows}


def content(db: Connection, seq: int) -> bytes:
    data: bytes = db.execute("SELECT content FROM edits WHERE seq = ?", (seq,)).fetchone()[0]
    return data


def small_contents(db: Connection, first: int, last: int, largest: int) -> dict[int, bytes]:
    query = "SELECT seq, content FROM edits WHERE seq BETWEEN ? AND ? AND length(content) <= ?"
    return dict(db.execute(query, (first, last, largest)))


def copy_content(db: Connection, seq: int, file: IO[bytes]) -> None:
    """Without all of it passing through memory at once."""
    with db.blobopen("edits", "content", seq, readonly=True) as blob:
        shutil.copyfileobj(blob, file, 1 << 20)


def edits_of_path(db: Connection, branch: int, path: bytes, after: int) -> Iterator[StoredEdit]:
    """Newest first."""
    low, high = sequence_range(branch)
    page = _FIRST_PAGE
    while True:
        rows = db.execute(
            f"SELECT {_EDIT} FROM edits INDEXED BY edits_by_path"
            f" WHERE path = ? AND seq BETWEEN ? AND ? AND {VISIBLE} ORDER BY seq DESC LIMIT ?",
            (path, max(low, after + 1), high, page),
        ).fetchall()
        yield from map(StoredEdit._make, rows)
        if len(rows) < page:
            return
        high, page = rows[-1][0] - 1, 8 * page


def prunes(db: Connection, branch: int, after: int) -> list[tuple[int, bytes]]:
    """Each directory that waits to be pruned, and where its last resync begins. Newest first."""
    return db.execute(
        "SELECT max(first), prefix FROM receipts INDEXED BY open_prunes"
        " JOIN policies ON policies.id = policy WHERE receipts.branch = ? AND settled_at IS NULL"
        " AND prune = 1 AND last > ? AND flags & ? = 0 GROUP BY prefix ORDER BY 1 DESC",
        (branch, after, OUTDATED),
    ).fetchall()


def mark_repeats(db: Connection, branch: int, repeats: Repeats) -> bool:
    """Whether any of it is news."""
    flags = [*((LANDED, it) for it in repeats.landed), *((OUTDATED, it) for it in repeats.outdated)]
    db.executemany("UPDATE edits SET flags = flags | ? WHERE seq = ?", flags)
    resyncs = db.execute(
        "UPDATE receipts SET flags = flags | :bit WHERE branch = :branch AND settled_at IS NULL"
        " AND kind = 'resync' AND last > :after AND last <= :through AND flags & :bit = 0",
        {"bit": OUTDATED, "branch": branch, "after": repeats.after, "through": repeats.through},
    )
    return bool(flags or resyncs.rowcount)


def lfs_pointers(db: Connection) -> list[bytes]:
    """Of the edits that wait, and of those that were set aside."""
    rows = db.execute(
        "SELECT content FROM edits WHERE flags & :lfs != 0"
        " UNION SELECT content FROM refused WHERE flags & :lfs != 0",
        {"lfs": IN_LFS},
    )
    return [pointer for (pointer,) in rows]


def first_call(db: Connection, branch: int) -> float | None:
    """When the oldest waiting write was accepted that did not come from a folder."""
    row = db.execute(
        "SELECT accepted_at FROM receipts WHERE branch = ? AND settled_at IS NULL"
        " AND kind NOT IN ('scan', 'save') ORDER BY last LIMIT 1",
        (branch,),
    ).fetchone()
    return None if row is None else float(row[0])


def authors(db: Connection, first: int, last: int) -> set[str]:
    query = f"SELECT DISTINCT author FROM edits WHERE seq BETWEEN ? AND ? AND {VISIBLE}"
    return {author for (author,) in db.execute(query, (first, last))}


def void(db: Connection, seqs: Sequence[int]) -> None:
    """An edit that is its own base changes nothing, whatever the branch holds."""
    db.executemany(
        "UPDATE edits SET base = oid, flags = flags | ? WHERE seq = ?",
        [(KEEP_MODE, seq) for seq in seqs],
    )


def store_first_run(db: Connection, last: int, changed: dict[bytes, str]) -> None:
    text = json.dumps({to_text(path): base for path, base in changed.items()})
    db.execute("UPDATE pending SET first_run = ? WHERE last = ?", (text, last))
