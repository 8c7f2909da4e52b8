"""Finds waiting edits that the branch may have had already, and has moved on from.

Their attempts would show it, but two things defeat those: a journal restored from a backup lacks
the later ones, and a push whose reply was lost may be rebased or removed before the next fetch.
Replaying such edits would undo newer work, so they count as landed or are set aside.
"""

from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import NamedTuple

import pygit2

from branchworker.events.edits import ABSENT, FROM_FOLDER, LANDED, OUTDATED
from branchworker.workers.backlog import Backlog
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal import catalog, intake, pending
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.publishing import moves
from branchworker.workers.publishing.landing import ancestry
from branchworker.workers.repository import identity_of


class Repeats(NamedTuple):
    """Waiting edits, by what the branch shows of them."""

    branch: int
    after: int
    through: int
    landed: list[int | None]
    outdated: list[int | None]

    def mark(self, db: Connection) -> bool:
        """Whether any of it is news."""
        pending.flag(db, self.landed, LANDED)
        pending.flag(db, self.outdated, OUTDATED)
        resyncs = pending.flag_resyncs(db, self.branch, self.after, self.through, OUTDATED)
        return bool(self.landed or self.outdated or resyncs)


def after_rewrite(
    db: Connection,
    objects: pygit2.Repository,
    backlog: Backlog,
    attempts: Sequence[Attempt],
    tip: str,
    after: int,
    has_arrived: Callable[[str], bool],
) -> int:
    """The end of a push that reached the remote, and that somebody has rewritten since.

    Arrival is not enough: the remote also keeps the commits of a push that lost a race.
    """
    for attempt in sorted(attempts, key=lambda it: it.verdicts[-1].last, reverse=True):
        through = attempt.verdicts[-1].last
        if attempt.answered or through <= after or tip == attempt.parent or not attempt.head:
            continue
        versions = {(it.path, it.oid) for it in pending.stored_edits(db, after + 1, through)}
        history, _ = ancestry(objects, tip, {attempt.parent})
        # A new branch may have been started elsewhere, by whoever won the race to create it.
        is_rewound = backlog.confirmed_tip and attempt.parent and attempt.parent not in history
        # Its own commits prove nothing, since an earlier, shorter push may have landed them.
        others = history - {attempt.parent, *(it.commit for it in attempt.verdicts)}
        is_copied = any(versions & moves.changed_by(objects, it).items() for it in others)
        if (is_rewound or is_copied) and has_arrived(attempt.head):
            return through
    return 0


def after_restore(
    db: Connection,
    objects: pygit2.Repository,
    backlog: Backlog,
    attempts: Sequence[Attempt],
    tip: str,
    *,
    only_if_recognised: bool,
    whole: bool,
) -> int:
    """The end of an earlier run's edits, if the branch has commits of ours that we do not know.

    A copy of a whole state directory looks like the original. There, such a commit must also be by
    the author of a waiting edit, and change one of their files.
    """
    first = intake.settled_through(db, backlog.id) + 1
    if backlog.inherited_through < first or tip == backlog.confirmed_tip:
        return 0
    if (accepted_at := pending.first_call(db, backlog.id)) is None:
        return 0
    last = backlog.confirmed_tip if (backlog.confirmed_tip or ABSENT) in objects else None
    recorded = {verdict.commit for attempt in attempts for verdict in attempt.verdicts}
    committer = backlog.context.committer
    unknown = [
        commit
        for commit in moves.commits_since(objects, tip, last, accepted_at, whole=whole)
        if identity_of(commit.committer) == committer and str(commit.id) not in recorded
    ]
    if not unknown:
        return 0
    if (restored_through := catalog.branch(db, backlog.id).restored_through) >= first:
        return restored_through
    # Where our last tip is gone, the dates above cannot tell settled commits from unknown ones.
    if only_if_recognised or (last is None and backlog.confirmed_tip is not None):
        return 0
    through = backlog.inherited_through
    authors = {author or committer for author in pending.authors(db, first, through)}
    paths = {edit.path for edit in pending.stored_edits(db, first, through)}
    theirs = (str(it.id) for it in unknown if identity_of(it.author) in authors)
    return through if any(paths & moves.changed_by(objects, it).keys() for it in theirs) else 0


def sorted_out(db: Connection, tree: Tree, branch: int, after: int, through: int) -> Repeats:
    """A folder's edits are left to merge, since its next scan puts any older version right."""
    edits = pending.stored_edits(db, after + 1, through)
    final = {edit.path: edit.oid for edit in edits}
    repeats = Repeats(branch, after, through, [], [])
    for edit in edits:
        if edit.flags & (LANDED | OUTDATED):
            continue
        if final[edit.path] == (entry.oid if (entry := tree.file(edit.path)) else ABSENT):
            repeats.landed.append(edit.seq)
        elif not edit.flags & FROM_FOLDER:
            repeats.outdated.append(edit.seq)
    return repeats
