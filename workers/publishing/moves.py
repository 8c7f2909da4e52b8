"""What others did to a branch while its writes waited, so that none of it is undone in silence."""

from collections.abc import Sequence

import pygit2

from branchworker.events.edits import ABSENT
from branchworker.workers.commits.tree import Tree, differences
from branchworker.workers.journal.queries import Queries
from branchworker.workers.publishing.fetching import parent_commits
from branchworker.workers.publishing.landing import HistoryTooShallow
from branchworker.workers.repository import commit_at, identity_of


def tip_when_accepted(
    objects: pygit2.Repository, tip: str, accepted_at: float, now: float, *, whole: bool
) -> str:
    """For a branch that we had not seen by then, going by the dates of its commits.

    A date in our future shows only that two clocks disagree.
    """
    while int(accepted_at) < commit_at(objects, tip).commit_time <= now:
        parent = next(iter(parent_commits(objects, tip)), None)
        if parent is None or (whole and parent not in objects):
            break
        if parent not in objects:
            raise HistoryTooShallow
        tip = parent
    return tip


def commits_since(
    objects: pygit2.Repository, tip: str, last: str | None, date: float, *, whole: bool
) -> list[pygit2.Commit]:
    """Those that came after the commit `last`, or without one, after the date."""
    walker = objects.walk(tip)
    if last is not None:
        walker.hide(last)
    commits = [it for it in walker if last is not None or it.commit_time >= int(date)]
    parents = (parent for it in commits for parent in parent_commits(objects, str(it.id)))
    if not whole and any(parent not in objects for parent in parents):
        raise HistoryTooShallow
    return commits


def changed_by(objects: pygit2.Repository, commit: str) -> dict[bytes, str]:
    """The blob that it left at each path that it changed."""
    parent = next((it for it in parent_commits(objects, commit)[:1] if it in objects), None)
    return {path: it.oid if it else ABSENT for path, _, it in differences(objects, parent, commit)}


def last_changes(
    objects: pygit2.Repository, tip: str, since: float, committer: str, *, whole: bool
) -> dict[bytes, float]:
    """When each path was last changed, going by the commits from that date on.

    A date is a whole second. Of our own commits, which may follow within it, its end counts.
    """
    changed_at: dict[bytes, float] = {}
    for commit in commits_since(objects, tip, None, since, whole=whole):
        date = commit.commit_time + (identity_of(commit.committer) == committer)
        for path in changed_by(objects, str(commit.id)):
            changed_at[path] = max(date, changed_at.get(path, date))
    return changed_at


def overtaking_versions(
    snapshot: Queries,
    objects: pygit2.Repository,
    branch: int,
    settled_through: int,
    spans: Sequence[tuple[str, str]],
) -> dict[bytes, str]:
    """What others wrote between these pairs of commits, where later writes are waiting."""
    paths = snapshot.paths_at_risk(branch, settled_through)
    pruned = tuple(prefix for _, prefix in snapshot.prunes(branch, settled_through))
    versions = {}
    for old, new in spans:
        if old in objects and new in objects:
            before, after = Tree(objects, old), Tree(objects, new)
            changed = differences(objects, old, new) if pruned else []
            for path in (*paths, *(path for path, _, _ in changed if path.startswith(pruned))):
                was, now = (
                    it.oid if it else ABSENT for it in (before.file(path), after.file(path))
                )
                if was != now:
                    versions[path] = now
    return versions
