"""The branches, targets and policies that the journal knows, and each branch's health."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from branchworker.workers.journal import uses
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.members import Members
from branchworker.workers.journal.sql import Connection, marks
from branchworker.workers.journal.uses import Use
from branchworker.workers.submissions import Policy


class Health(NamedTuple):
    error: str | None = None
    error_kind: str | None = None
    failures: int = 0
    retry_at: float | None = None
    paused: bool = False


class BranchRecord(NamedTuple):
    id: int
    remote: str
    name: str
    is_clone: bool
    settings: dict[str, Any]
    tip: str | None
    generation: int
    closed_through: int
    pushed_at: float | None
    health: Health
    suspended: bool
    restored_through: int
    position: int
    holder: int | None
    epoch: int
    wanted_by: int | None
    flush_asked: int
    flush_answered: int
    flush_error: str | None
    sharers: int


class TargetRecord(NamedTuple):
    policy: Policy
    branch: int
    cursor: str | None
    folder: int | None
    since: int = 0  # receipts up to here are an earlier target's of this name


class Unpublished(NamedTuple):
    edits: int
    size: int
    oldest: float | None
    window_edits: int
    window_opened: float | None
    window_author: str | None


_POLICY = "policies.id, target, prefix, silence, max_window, on_conflict, template"


class Place(NamedTuple):
    """A branch as a member would like to publish it."""

    remote: str
    name: str
    is_clone: bool
    settings: dict[str, Any]
    signs: bool = False
    parent: str = ""


def join(
    db: Connection, place: Place, draft: Policy, members: Members, on_trial: dict[str, bool]
) -> tuple[Use, Policy]:
    """Register a target, and its branch. The policy comes back with its id.

    A target that moves loses its cursor and keys. For one `on_trial`, the move is only noted there.
    """
    query = "UPDATE branches SET settings = ? WHERE (remote, name, is_clone) = (?, ?, ?)"
    insert = "INSERT INTO branches (settings, remote, name, is_clone) VALUES (?, ?, ?, ?)"
    values = (json.dumps(place.settings), *place[:3])
    found = db.execute(f"{query} RETURNING id", values).fetchall()
    ((branch_id,),) = found or db.execute(f"{insert} RETURNING id", values).fetchall()
    use = Use(members.own, draft.target, branch_id, draft.prefix, place.signs, place.parent)
    uses.begin(db, use, place.name, members)
    policy = _register_target(db, branch_id, draft, on_trial)
    if not uses.is_shared(db, draft.target, members):  # who may be watching its folder
        db.execute("UPDATE targets SET folder = NULL WHERE name = ?", (draft.target,))
    return use, policy


def leave(db: Connection, name: str, members: Members, *, forget: bool) -> None:
    """A target that another member still uses is not forgotten."""
    uses.end(db, members.own, name)
    if forget and not uses.is_shared(db, name, members):
        forget_target(db, name)


def set_settings(db: Connection, branch_id: int, settings: dict[str, Any]) -> None:
    db.execute("UPDATE branches SET settings = ? WHERE id = ?", (json.dumps(settings), branch_id))


def branch(db: Connection, branch_id: int) -> BranchRecord:
    return _branches(db, "id = ?", branch_id)[0]


def branches_with_work(db: Connection) -> list[BranchRecord]:
    unsettled = "SELECT branch FROM receipts INDEXED BY open_receipts WHERE settled_at IS NULL"
    return _branches(db, f"id IN ({unsettled})")


def clone_branches(db: Connection, name: str) -> list[BranchRecord]:
    return _branches(db, "is_clone = 1 AND name = ?", name)


def _branches(db: Connection, condition: str, *values: object) -> list[BranchRecord]:
    rows = db.execute(
        "SELECT id, remote, name, is_clone, settings, tip, generation, closed_through, pushed_at,"
        " error, error_kind, failures, retry_at, paused, suspended, restored_through, position,"
        " holder, epoch, wanted_by, flush_asked, flush_answered, flush_error, sharers"
        f" FROM branches WHERE {condition} ORDER BY id",
        values,
    )
    return list(map(_record, rows.fetchall()))


def _record(row: Any) -> BranchRecord:
    health = Health(row[9], row[10], row[11], row[12], bool(row[13]))
    identity = (*row[:3], bool(row[3]), json.loads(row[4]))
    return BranchRecord._make((*identity, *row[5:9], health, bool(row[14]), *row[15:]))


def position_of(db: Connection, branch_id: int) -> int:
    return int(db.execute("SELECT position FROM branches WHERE id = ?", (branch_id,)).fetchone()[0])


def advance(db: Connection, branch_id: int) -> int:
    """The next place in the branch's order. Its holder sees from a gap that it has missed one."""
    query = "UPDATE branches SET position = position + 1 WHERE id = ? RETURNING position"
    return int(db.execute(query, (branch_id,)).fetchall()[0][0])


def set_health(db: Connection, branch_id: int, health: Health) -> None:
    db.execute(
        "UPDATE branches SET error = ?, error_kind = ?, failures = ?, retry_at = ?, paused = ?"
        " WHERE id = ?",
        (*health, branch_id),
    )


def mark_restored(db: Connection) -> None:
    db.execute(
        "UPDATE branches SET restored_through = coalesce((SELECT max(last) FROM receipts"
        " WHERE branch = branches.id AND settled_at IS NULL), 0)"
    )


def set_suspended(db: Connection, branch_id: int, suspended: bool) -> None:
    query = "UPDATE branches SET suspended = :new WHERE id = :id AND suspended != :new"
    if db.execute(query, {"new": suspended, "id": branch_id}).rowcount:
        advance(db, branch_id)


def register_policy(db: Connection, branch_id: int, draft: Policy) -> Policy:
    """Return the settings with their id."""
    values = (branch_id, *draft[1:])
    columns = "branch, target, prefix, silence, max_window, on_conflict, template"
    found = db.execute(f"SELECT id FROM policies WHERE ({columns}) = ({marks(values)})", values)
    insert = f"INSERT INTO policies ({columns}) VALUES ({marks(values)}) RETURNING id"
    ((policy_id,),) = found.fetchall() or db.execute(insert, values).fetchall()
    return draft._replace(id=policy_id)


def _register_target(
    db: Connection, branch_id: int, draft: Policy, on_trial: dict[str, bool]
) -> Policy:
    policy = register_policy(db, branch_id, draft)
    before = next(iter(targets(db, draft.target)), None)
    if before is not None and (before.branch, before.policy.prefix) != (branch_id, draft.prefix):
        if draft.target in on_trial:
            on_trial[draft.target] = True
        else:
            forget_target(db, draft.target)
    db.execute(
        "INSERT INTO targets (name, policy, since)"
        " VALUES (?, ?, coalesce(?, (SELECT max(id) FROM receipts), 0))"
        " ON CONFLICT (name) DO UPDATE SET policy = excluded.policy",
        (draft.target, policy.id, before and before.since),
    )
    return policy


def forget_target(db: Connection, name: str) -> None:
    """Its cursor and keys go too: they say nothing about the next target of that name."""
    db.execute("DELETE FROM targets WHERE name = ?", (name,))
    forget_progress(db, [name])


def forget_progress(db: Connection, names: Iterable[str]) -> None:
    """The cursors and keys of these targets."""
    for name in names:
        db.execute("UPDATE targets SET cursor = NULL WHERE name = ?", (name,))
        db.execute("UPDATE receipts SET key = NULL WHERE target = ? AND key IS NOT NULL", (name,))


def targets(db: Connection, name: str | None = None) -> list[TargetRecord]:
    rows = db.execute(
        f"SELECT {_POLICY}, branch, cursor, folder, since FROM targets"
        " JOIN policies ON policies.id = targets.policy"
        f" {'' if name is None else 'WHERE name = ?'} ORDER BY targets.rowid",
        () if name is None else (name,),
    )
    return [TargetRecord(Policy(*row[:7]), *row[7:]) for row in rows]


def policies(db: Connection, branch_id: int) -> dict[int, Policy]:
    rows = db.execute(f"SELECT {_POLICY} FROM policies WHERE branch = ?", (branch_id,))
    return {row[0]: Policy(*row) for row in rows}


def unfinished_targets(db: Connection) -> list[TargetRecord]:
    """Those with unpublished or refused work, whether or not they are still targets."""
    rows = db.execute(
        f"SELECT {_POLICY}, branch FROM policies WHERE id IN"
        " (SELECT policy FROM receipts INDEXED BY open_receipts WHERE settled_at IS NULL"
        "  UNION SELECT policy FROM refused) ORDER BY id"
    )
    return [TargetRecord(Policy(*row[:7]), row[7], None, None) for row in rows]


def branches_awaited_by(db: Connection, target: str, since: int = 0) -> list[int]:
    """Where a target has unpublished work, the oldest first."""
    rows = db.execute(
        "SELECT branch FROM policies WHERE target = :target GROUP BY branch HAVING EXISTS"
        " (SELECT 1 FROM receipts WHERE branch = policies.branch AND settled_at IS NULL"
        "  AND target = :target AND id > :since) ORDER BY max(id)",
        {"target": target, "since": since},
    )
    return [branch_id for (branch_id,) in rows]


def unpublished(db: Connection, record: BranchRecord, target: str, since: int = 0) -> Unpublished:
    edits, size, oldest, in_window, opened, author = db.execute(
        "SELECT count(seq), coalesce(sum(length(content)), 0), min(accepted_at),"
        " count(seq) FILTER (WHERE seq > :closed), min(accepted_at) FILTER (WHERE seq > :closed),"
        " max(edits.author) FILTER (WHERE seq > :closed)"
        f" FROM receipts LEFT JOIN edits ON seq BETWEEN first AND last AND {VISIBLE}"
        " WHERE branch = :branch AND settled_at IS NULL AND target = :target AND id > :since",
        {"closed": record.closed_through, "branch": record.id, "target": target, "since": since},
    ).fetchone()
    return Unpublished(edits, int(size), oldest, in_window, opened, author)


def newest_receipt(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM receipts").fetchone()[0])


def unpublished_edits(db: Connection, through_receipt: int | None = None) -> dict[int, int]:
    """By branch. An empty resync counts as one, since it too has yet to be published."""
    rows = db.execute(
        "SELECT branch, count(*) FROM receipts INDEXED BY open_receipts"
        f" LEFT JOIN edits ON seq BETWEEN first AND last AND {VISIBLE}"
        " WHERE settled_at IS NULL AND (seq IS NOT NULL OR prune = 1) AND id <= coalesce(?, id)"
        " GROUP BY branch",
        (through_receipt,),
    )
    return dict(rows)


def refused_count(db: Connection, target: str) -> int:
    (count,) = db.execute(
        "SELECT count(DISTINCT id) FROM refused"
        " WHERE policy IN (SELECT id FROM policies WHERE target = ?)",
        (target,),
    ).fetchone()
    return int(count)
