"""Which running member uses which target, so that the rules for sharing a branch hold for all."""

from collections.abc import Callable
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.events.errors import InvalidInput
from branchworker.events.paths import parents_of
from branchworker.events.text import to_text

IsPresent = Callable[[int], bool]


class Use(NamedTuple):
    member: int
    target: str
    branch: int
    prefix: bytes
    signs: bool
    parent: str


_USE = "SELECT member, target, branch, prefix, signs, parent FROM uses"
_ON_PRESENT_TERMS = (
    "FROM uses JOIN branches ON branches.id = branch WHERE branch = :branch"
    " AND (uses.signs, uses.parent) = (branches.signs, branches.parent)"
)


def begin(db: Connection, use: Use, branch_name: str, is_present: IsPresent) -> None:
    """Raise if it cannot stand beside another. Its terms become the branch's."""
    end(db, use.member, use.target)
    while (rival := _rival(db, use)) is not None:
        if is_present(rival.member):
            raise InvalidInput(_objection(use, rival, branch_name))
        end(db, rival.member)
    db.execute(
        "UPDATE branches SET signs = ?, parent = ?, sharers = sharers + ? WHERE id = ?",
        (use.signs, use.parent, not users_of(db, use.target), use.branch),
    )
    db.execute("INSERT INTO uses VALUES (?, ?, ?, ?, ?, ?)", use)


def end(db: Connection, member: int, target: str | None = None) -> None:
    """Of one target, or of all."""
    its, values = ("", (member,)) if target is None else (" AND target = ?", (member, target))
    query = f"DELETE FROM uses WHERE member = ?{its} RETURNING target, branch"
    db.executemany(
        "UPDATE branches SET sharers = sharers - 1"
        " WHERE NOT EXISTS (SELECT 1 FROM uses WHERE target = ?) AND id = ?",
        db.execute(query, values).fetchall(),
    )


def revoke(db: Connection, target: str, keeper: int) -> None:
    """The other members are about to follow a new definition of it."""
    for member in users_of(db, target) - {keeper}:
        end(db, member, target)


def abandon(db: Connection, is_present: IsPresent) -> None:
    for (member,) in db.execute("SELECT DISTINCT member FROM uses ORDER BY member").fetchall():
        if not is_present(member):
            end(db, member)


def clear(db: Connection) -> None:
    """Only while no other member is there."""
    db.execute("DELETE FROM uses")
    db.execute("UPDATE branches SET sharers = 0 WHERE sharers != 0")


def users_of(db: Connection, target: str) -> set[int]:
    return {it for (it,) in db.execute("SELECT member FROM uses WHERE target = ?", (target,))}


def is_shared(db: Connection, target: str, member: int, is_present: IsPresent) -> bool:
    return any(map(is_present, users_of(db, target) - {member}))


def fitter(db: Connection, branch: int, member: int, is_live: IsPresent) -> int | None:
    """Who should publish instead, if this member has no target there or has an older setup."""
    named = {"branch": branch, "member": member}
    if db.execute(f"SELECT 1 {_ON_PRESENT_TERMS} AND member = :member LIMIT 1", named).fetchone():
        return None
    rows = db.execute(f"SELECT DISTINCT member {_ON_PRESENT_TERMS} ORDER BY member", named)
    return next((it for (it,) in rows.fetchall() if is_live(it)), None)


def _rival(db: Connection, use: Use) -> Use | None:
    """Each search is by an index, since a branch may have thousands of targets."""
    others = f"{_USE} WHERE branch = :branch AND target != :target"
    above = {f"above{n}": it + b"/" for n, it in enumerate(parents_of(use.prefix))} | {"root": b""}
    named = use._asdict() | above | {"beyond": use.prefix[:-1] + b"0"}  # which follows the slash
    for search in (
        f"{_USE} WHERE target = :target AND (branch, prefix) != (:branch, :prefix)",
        f"{others} AND prefix IN ({', '.join(f':{it}' for it in above)})",
        f"{others} AND prefix >= :prefix AND prefix < :beyond" if use.prefix else others,
        f"{others} AND (signs, parent) < (:signs, :parent)",
        f"{others} AND (signs, parent) > (:signs, :parent)",
    ):
        if (row := db.execute(f"{search} LIMIT 1", named).fetchone()) is not None:
            return Use._make(row)
    return None


def _objection(use: Use, rival: Use, branch: str) -> str:
    new, old = use.target, rival.target
    where = "" if rival.member == use.member else ", which another process is using"
    if new == old:
        return (
            f"another process is using target {new} with another remote, branch or path; stop"
            " that one first, or give this target another name"
        )
    if rival.prefix.startswith(use.prefix) or use.prefix.startswith(rival.prefix):
        return (
            f"target {new} (path '{to_text(use.prefix)}') overlaps target {old} (path"
            f" '{to_text(rival.prefix)}') on branch {branch}{where}; give them separate directories"
        )
    if bool(rival.signs) != use.signs:
        return (
            f"target {new} would reach branch {branch} with another signing key than target"
            f" {old}{where}; one branch has one"
        )
    return f"target {new} gives branch {branch} another parent branch than target {old}{where}"
