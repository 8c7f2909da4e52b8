"""Tells a clone's user of conflicts, and notes the copies that it has met."""

import os
import shlex
from collections.abc import Collection, Iterable

from branchworker.clones.ledger import Ledger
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


def remember_copies(ledger: Ledger, built: Built) -> None:
    """Now rather than at settlement, which may be long after the next conflict."""
    if made := built.plan.copies:
        ledger.journal.remember_copies(ledger.backlog.id, made).result()


def report_conflicts(ledger: Ledger, policy: Policy, verdicts: Iterable[Verdict]) -> None:
    backlog = ledger.backlog
    for verdict in verdicts:
        for conflict in verdict.conflicts:
            backlog.context.notifier.send(
                Conflicted(backlog.remote, backlog.name, policy.target, conflict, verdict.commit)
            )


def note_pulled(ledger: Ledger, old: str | None, new: str | None, paths: Collection[bytes]) -> None:
    """Before the files are updated."""
    _note_displaced(ledger, old, new, paths)
    _note_overruled(ledger, old, new)


def _note_overruled(ledger: Ledger, old: str | None, new: str | None) -> None:
    rows = ledger.journal.copies_below(ledger.backlog.id, b"")
    root = os.fsencode(ledger.clone.work_tree) + b"/"
    if old is None or not (gone := [it for it in rows if not os.path.lexists(root + it.copy)]):
        return
    with ledger.clone.objects() as objects:
        ended, overruled = fates_of(gone, Tree(objects, old), Tree(objects, new))
    for it in overruled:
        ledger.tell(
            f"{to_text(it.path)}: its conflict was also resolved elsewhere, the other way,"
            " so it now has the version that you dropped. To get yours back, run"
            f" `git restore --source {old[:12]} -- {shlex.quote(to_text(it.path))}`"
            f" in {ledger.clone.work_tree}"
        )
    if ended:
        ledger.journal.forget_copies(ledger.backlog.id, ended).result()


def _note_displaced(
    ledger: Ledger, old: str | None, new: str | None, paths: Iterable[bytes]
) -> None:
    """A pull may bring somebody else's conflict, whose copy holds the version that was here."""
    if not (named := [it for it in map(copy_parts, paths) if it]):
        return
    with ledger.clone.objects() as objects:
        before, after = Tree(objects, old), Tree(objects, new)
        displaced = [
            Copy(it.original, it.copy, None)
            for it in named
            if (entry := after.file(it.copy)) and entry == before.file(it.original)
        ]
    ledger.journal.remember_copies(ledger.backlog.id, displaced).result()
    for path, copy, _ in displaced:
        ledger.tell(
            f"{to_text(path)}: changed on both sides; the other version is now in the file, and the"
            f" one that you had is in {to_text(copy)}. {HOW_TO_END}"
        )
