"""Tells a clone's user of conflicts, and notes whose version each copy holds."""

from collections.abc import Iterable

from branchworker.clones.ledger import Ledger
from branchworker.events.notices import Conflicted
from branchworker.events.paths import copy_parts
from branchworker.events.text import to_text
from branchworker.workers.commits.builder import Built
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal import copies
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.copies import Copy
from branchworker.workers.submissions import Policy


def remember_copies(ledger: Ledger, built: Built) -> None:
    """Now rather than at settlement, which may be long after the next conflict."""
    if made := built.plan.copies:
        ledger.journal.write(lambda db: copies.remember(db, ledger.backlog.id, made)).result()


def report_conflicts(ledger: Ledger, policy: Policy, verdicts: Iterable[Verdict]) -> None:
    backlog = ledger.backlog
    for verdict in verdicts:
        for conflict in verdict.conflicts:
            backlog.context.notifier.send(
                Conflicted(backlog.remote, backlog.name, policy.target, conflict, verdict.commit)
            )


def note_displaced(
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
    ledger.journal.write(lambda db: copies.remember(db, ledger.backlog.id, displaced)).result()
    for path, copy, _ in displaced:
        ledger.tell(
            f"{to_text(path)}: changed on both sides; the other version is now in the file, and the"
            f" one that you had is in {to_text(copy)}. See `branchworker conflicts`"
        )
