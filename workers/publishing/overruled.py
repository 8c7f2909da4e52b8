"""To keep the file is only to delete the copy, which merges cleanly with the other choice."""

from collections.abc import Iterable
from typing import NamedTuple

from branchworker.events.notices import Attention
from branchworker.events.paths import copy_parts
from branchworker.events.text import to_text
from branchworker.workers.backlog import Backlog
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.copies import Copy
from branchworker.workers.repository import Repository


class Fates(NamedTuple):
    ended: list[Copy]  # their file has changed since, so nothing more can come of them
    overruled: list[Copy]  # those of them whose version it has now


def fates_of(dropped: Iterable[Copy], before: Tree, after: Tree) -> Fates:
    fates = Fates([], [])
    for it in dropped:
        now, parts = after.file(it.path), copy_parts(it.copy)
        if now is not None and now != before.file(it.path) and not after.entry(it.copy):
            fates.ended.append(it)
            if parts and now.oid.startswith(parts.short_id):
                fates.overruled.append(it)
    return fates


def tell_folders(backlog: Backlog, mirror: Repository, old: str | None, new: str | None) -> None:
    """After others have moved the branch from `old` to `new`."""
    journal = backlog.context.journal
    if old is None or new in (None, old):
        return
    with journal.snapshot() as snapshot, mirror.objects() as objects:
        if not (rows := snapshot.copies_below(backlog.id, b"")) or old not in objects:
            return
        before, after = Tree(objects, old), Tree(objects, new)
        fates = fates_of((it for it in rows if not before.entry(it.copy)), before, after)
        targets = snapshot.targets() if fates.overruled else []
    folders = [it.policy for it in targets if it.branch == backlog.id and it.folder is not None]
    for path in {it.path for it in fates.overruled}:
        message = (
            f"{to_text(path)}: its conflict was also resolved elsewhere, the other way, so the"
            f" branch now has the version that was dropped. The one that was kept is in {old[:12]}"
        )
        for policy in folders:
            if path.startswith(policy.prefix):
                notice = Attention(backlog.remote, backlog.name, policy.target, message)
                backlog.context.notifier.send(notice)
    if fates.ended:
        journal.forget_copies(backlog.id, fates.ended).result()
