"""Which running member uses which target, so that the rules for sharing a branch hold for all."""

from collections.abc import Iterable
from typing import NamedTuple

from branchworker.events.errors import InvalidInput
from branchworker.events.paths import parents_of
from branchworker.events.text import to_text
from branchworker.workers.journal.members import Members
from branchworker.workers.journal.sql import Connection


class Use(NamedTuple):
    member: int
    target: str
    branch: int
    prefix: bytes
    signs: bool
    parent: str


class UsedByPeer(InvalidInput):
    """Another member's use of the target `rival` stands in the way."""

    rival = ""


_USE = "SELECT member, target, branch, prefix, signs, parent FROM uses"


def begin(db: Connection, use: Use, branch_name: str, members: Members) -> None:
    """Raise if it cannot stand beside another. Its terms become the branch's."""
    end(db, use.member, use.target)
    if (rival := _add(db, use, members)) is not None:
        if rival.member == use.member:
            raise InvalidInput(_objection(use, rival, branch_name))
        error = UsedByPeer(_objection(use, rival, branch_name))
        error.rival = rival.target
        raise error
    query = "UPDATE branches SET signs = ?, parent = ? WHERE id = ?"
    db.execute(query, (use.signs, use.parent, use.branch))


def restore(db: Connection, own: Iterable[Use], members: Members) -> set[str]:
    """Others drop the uses of a member that has been out of touch, and it may have lost a write.

    Return the targets whose place has been taken meanwhile.
    """
    stored = set(map(Use._make, db.execute(f"{_USE} WHERE member = ?", (members.own,))))
    for use in stored - (wanted := set(own)):
        end(db, use.member, use.target)
    return {use.target for use in wanted - stored if _add(db, use, members) is not None}


def end(db: Connection, member: int, target: str | None = None) -> None:
    """Of one target, or of all."""
    its, values = ("", (member,)) if target is None else (" AND target = ?", (member, target))
    query = f"DELETE FROM uses WHERE member = ?{its} RETURNING target, branch"
    db.executemany(
        "UPDATE branches SET sharers = sharers - 1"
        " WHERE NOT EXISTS (SELECT 1 FROM uses WHERE target = ?) AND id = ?",
        db.execute(query, values).fetchall(),
    )


def revoke(db: Connection, target: str, keeper: int) -> list[Use]:
    """The other members are about to follow a new definition of it."""
    query = f"{_USE} WHERE target = ? AND member != ? ORDER BY member"
    revoked = list(map(Use._make, db.execute(query, (target, keeper))))
    for use in revoked:
        end(db, use.member, target)
    return revoked


def reinstate(db: Connection, revoked: Iterable[Use], members: Members) -> None:
    """That definition has come to nothing."""
    for use in revoked:
        if members.is_present(use.member) and use.member not in users_of(db, use.target):
            _add(db, use, members)


def abandon(db: Connection, members: Members) -> None:
    for (member,) in db.execute("SELECT DISTINCT member FROM uses ORDER BY member").fetchall():
        if not members.is_present(member):
            end(db, member)


def clear(db: Connection) -> None:
    """Only while no other member is there."""
    db.execute("DELETE FROM uses")
    db.execute("UPDATE branches SET sharers = 0 WHERE sharers != 0")


def users_of(db: Connection, target: str) -> set[int]:
    return {it for (it,) in db.execute("SELECT member FROM uses WHERE target = ?", (target,))}


def is_shared(db: Connection, target: str, members: Members) -> bool:
    return any(map(members.is_present, users_of(db, target) - {members.own}))


def is_fit(db: Connection, branch: int, member: int) -> bool:
    """Whether it has a target there, on the terms of the newest."""
    query = (
        "SELECT 1 FROM branches JOIN uses ON (uses.branch, uses.signs, uses.parent, member)"
        " = (branches.id, branches.signs, branches.parent, ?) WHERE branches.id = ? LIMIT 1"
    )
    return db.execute(query, (member, branch)).fetchone() is not None


def _add(db: Connection, use: Use, members: Members) -> Use | None:
    """Or else return what stands in its way."""
    while (rival := _rival(db, use)) is not None:
        if members.is_present(rival.member):
            return rival
        end(db, rival.member)
    if not users_of(db, use.target):
        db.execute("UPDATE branches SET sharers = sharers + 1 WHERE id = ?", (use.branch,))
    db.execute("INSERT INTO uses VALUES (?, ?, ?, ?, ?, ?)", use)
    return None


def _rival(db: Connection, use: Use) -> Use | None:
    """Each search is by an index, since a branch may have thousands of targets."""
    others = f"{_USE} WHERE branch = :branch AND target != :target"
    above = {f"above{n}": it + b"/" for n, it in enumerate(parents_of(use.prefix))} | {"root": b""}
    named = use._asdict() | above | {"beyond": use.prefix[:-1] + b"0"}  # which follows the slash
    searches = (
        f"{_USE} WHERE target = :target AND (branch, prefix) != (:branch, :prefix)",
        f"{others} AND prefix IN ({', '.join(f':{it}' for it in above)})",
        f"{others} AND prefix >= :prefix AND prefix < :beyond" if use.prefix else others,
        f"{others} AND (signs, parent) < (:signs, :parent)",
        f"{others} AND (signs, parent) > (:signs, :parent)",
    )
    row = db.execute(f"{' UNION ALL '.join(searches)} LIMIT 1", named).fetchone()
    return None if row is None else Use._make(row)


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
