"""Tells a clone's user of conflicts, and notes the copies that it has met."""

import os
import shlex
from collections.abc import Collection, Iterable

from branchworker.clones.local_branch import LocalBranch
from branchworker.events.notices import Conflicted
from branchworker.events.outcomes import HOW_TO_END
from branchworker.events.paths import copy_parts
from branchworker.events.text import to_text
from branchworker.workers.commits.builder import Built
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.copies import Copy
from branchworker.workers.publishing.overruled import fates_of
from branchworker.workers.submissions import Policy


def remember_copies(local: LocalBranch, built: Built) -> None:
    """Now rather than at settlement, which may be long after the next conflict."""
    if made := built.plan.copies:
        local.journal.remember_copies(local.backlog.id, made).result()


def report_conflicts(local: LocalBranch, policy: Policy, verdicts: Iterable[Verdict]) -> None:
    backlog = local.backlog
    for verdict in verdicts:
        for conflict in verdict.conflicts:
            backlog.context.notifier.send(
                Conflicted(backlog.remote, backlog.name, policy.target, conflict, verdict.commit)
            )


def note_pulled(
    local: LocalBranch, old: str | None, new: str | None, paths: Collection[bytes]
) -> None:
    """Before the files are updated."""
    _note_displaced(local, old, new, paths)
    _note_overruled(local, old, new)


def _note_overruled(local: LocalBranch, old: str | None, new: str | None) -> None:
    rows = local.journal.copies_below(local.backlog.id, b"")
    root = os.fsencode(local.clone.work_tree) + b"/"
    if old is None or not (gone := [it for it in rows if not os.path.lexists(root + it.copy)]):
        return
    with local.clone.objects() as objects:
        ended, overruled = fates_of(gone, Tree(objects, old), Tree(objects, new))
    for it in overruled:
        local.tell(
            f"{to_text(it.path)}: its conflict was also resolved elsewhere, the other way,"
            " so it now has the version that you dropped. To get yours back, run"
            f" `git restore --source {old[:12]} -- {shlex.quote(to_text(it.path))}`"
            f" in {local.clone.work_tree}"
        )
    if ended:
        local.journal.forget_copies(local.backlog.id, ended).result()


def _note_displaced(
    local: LocalBranch, old: str | None, new: str | None, paths: Iterable[bytes]
) -> None:
    """A pull may bring somebody else's conflict, whose copy holds the version that was here."""
    if not (named := [it for it in map(copy_parts, paths) if it]):
        return
    with local.clone.objects() as objects:
        before, after = Tree(objects, old), Tree(objects, new)
        displaced = [
            Copy(it.original, it.copy, None)
            for it in named
            if (entry := after.file(it.copy)) and entry == before.file(it.original)
        ]
    local.journal.remember_copies(local.backlog.id, displaced).result()
    for path, copy, _ in displaced:
        local.tell(
            f"{to_text(path)}: changed on both sides; the other version is now in the file, and the"
            f" one that you had is in {to_text(copy)}. {HOW_TO_END}"
        )
