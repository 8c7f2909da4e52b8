"""Finds waiting edits that the branch may have had already, and has moved on from.

Their attempts would show it, but two things defeat those: a journal restored from a backup lacks
the later ones, and a push whose reply was lost may be rebased or removed before the next fetch.
Replaying such edits would undo newer work, so they count as landed or are set aside.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import pygit2

from branchworker.events.edits import ABSENT, DELETED, FROM_FOLDER, LANDED, OUTDATED
from branchworker.workers.backlog import Backlog
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.pending import Repeats, StoredEdit
from branchworker.workers.journal.queries import Queries
from branchworker.workers.publishing import moves
from branchworker.workers.publishing.landing import ancestry
from branchworker.workers.repository import contains, identity_of


class Restored(NamedTuple):
    """The edits that an earlier run may have published."""

    through: int = 0
    paths: set[bytes] | None = None  # None for all

    def covers(self, edit: StoredEdit) -> bool:
        return (edit.seq or 0) <= self.through and (self.paths is None or edit.path in self.paths)


def after_lost_reply(
    journal: Queries,
    objects: pygit2.Repository,
    attempts: Sequence[Attempt],
    tip: str | None,
    after: int,
    has_arrived: Callable[[str], bool],
) -> int:
    """The end of a push that the remote has received, and that the branch lacks.

    It may have lost a race or been refused, but nothing proves that nobody took it off the branch.
    Only a shared push that we cut short gets the benefit of the doubt, or else one branch's slow
    hook would set the others' edits aside.
    """
    for attempt in sorted(attempts, key=lambda it: it.verdicts[-1].last, reverse=True):
        through = attempt.verdicts[-1].last
        if attempt.answered or through <= after or not attempt.head:
            continue
        if attempt.cut_short and not _is_rewritten(journal, objects, attempt, tip, after):
            continue
        if has_arrived(attempt.head):
            return through
    return 0


def _is_rewritten(
    journal: Queries, objects: pygit2.Repository, attempt: Attempt, tip: str | None, after: int
) -> bool:
    history, _ = ancestry(objects, tip, {attempt.parent})
    if attempt.parent and attempt.parent not in history:
        return True
    # Its own commits prove nothing, since an earlier, shorter push may have landed them.
    others = history - {attempt.parent, *(it.commit for it in attempt.verdicts)}
    edits = journal.stored_edits(after + 1, attempt.verdicts[-1].last)
    versions = {(it.path, it.oid) for it in edits}
    return any(versions & moves.changed_by(objects, it).items() for it in others)


def after_restore(
    journal: Queries,
    objects: pygit2.Repository,
    backlog: Backlog,
    attempts: Sequence[Attempt],
    tip: str,
    *,
    only_if_recognised: bool,
    whole: bool,
) -> Restored:
    """An earlier run's edits, if the branch has commits of ours that we do not know.

    Ours are by the service's committer, except beside a folder, whose owner may be anybody: there
    it is the files that tell. A copy of a whole state directory looks like the original, so it
    takes more: a commit by a waiting edit's author to one of their files, or with its content.
    The last may be chance, so it casts no doubt on files which no unknown commit has changed.
    """
    if tip == backlog.confirmed_tip:
        return Restored()
    first = journal.settled_through(backlog.id) + 1
    # A standby may be promoted while this member runs, with edits that it has not inherited.
    restored_through = journal.branch(backlog.id).restored_through
    if max(backlog.inherited_through, restored_through) < first:
        return Restored()
    if (accepted_at := journal.first_call(backlog.id)) is None:
        return Restored()
    last = backlog.confirmed_tip if (backlog.confirmed_tip or ABSENT) in objects else None
    recorded = {verdict.commit for attempt in attempts for verdict in attempt.verdicts}
    committer = backlog.context.committer
    since = moves.commits_since(objects, tip, last, accepted_at, whole=whole)
    is_unsure = last is None and backlog.confirmed_tip is not None
    if last is not None and since and not contains(objects, tip, last):  # it was rewound
        older, ends = ancestry(objects, last, set())
        since, is_unsure = [it for it in since if str(it.id) not in older], bool(ends)
    if not (unknown := [it for it in since if str(it.id) not in recorded]):
        return Restored()
    ours = [it for it in unknown if identity_of(it.committer) == committer]
    is_recognised = restored_through >= first
    if is_recognised and ours:
        return Restored(restored_through)
    # Without our last tip and its history, settled commits cannot be told from unknown ones.
    if not is_recognised and (only_if_recognised or is_unsure):
        return Restored()
    through = restored_through if is_recognised else backlog.inherited_through
    edits = journal.stored_edits(first, through)
    paths = {it.path for it in edits}
    # Anybody may delete or empty a file, so only a backup's deletions are a sign.
    versions = {(it.path, it.oid) for it in edits if it.size or is_recognised}
    has_folder = journal.has_folder(backlog.id)
    authors = {author or committer for author in journal.authors(first, through)}
    by_authors = [it for it in ours if identity_of(it.author) in authors]
    by_path = unknown if is_recognised and has_folder else by_authors
    by_content = unknown if is_recognised or has_folder else []
    changes = cache(lambda commit: moves.changed_by(objects, str(commit)))
    if any(paths & changes(it.id).keys() for it in by_path):
        return Restored(through)
    if not any(versions & changes(it.id).items() for it in by_content):
        return Restored()
    changed = None if is_recognised else {path for it in unknown for path in changes(it.id)}
    return Restored(through, changed)


def sorted_out(
    journal: Queries, tree: Tree, branch: int, after: int, restored: Restored, received: int
) -> Repeats:
    """A backup's edits from a folder are left to merge, since its next scan puts them right."""
    through = max(restored.through, received)
    edits = journal.stored_edits(after + 1, through)
    final = {edit.path: edit.oid for edit in edits}
    repeats = Repeats(after, through, [], [])
    taken_off = set()
    for edit in edits:
        was_received = (edit.seq or 0) <= received
        if edit.flags & (LANDED | OUTDATED) or not (was_received or restored.covers(edit)):
            continue
        if final[edit.path] == (entry.oid if (entry := tree.file(edit.path)) else ABSENT):
            repeats.landed.append(edit.seq)
        elif not edit.flags & FROM_FOLDER or was_received:
            repeats.outdated.append(edit.seq)
            if edit.flags & FROM_FOLDER:
                taken_off.add(edit.path)
    # A save holds the whole file, and these were made before their owner could be told.
    for edit in journal.edits_after(branch, received) if taken_off else ():
        if edit.path in taken_off and edit.flags & FROM_FOLDER and edit.mode != DELETED:
            repeats.outdated.append(edit.seq)
    return repeats
