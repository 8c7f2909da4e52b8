"""Which of a clone's commits are unpublished, and the same commits on top of a new upstream."""

from collections.abc import Collection
from typing import NamedTuple

import pygit2
from pygit2.enums import SortMode

from branchworker.events.edits import ABSENT, DELETED, FILTERED
from branchworker.events.outcomes import Commit
from branchworker.events.text import to_text
from branchworker.workers.commits.tree import differences
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.repository import contains
from branchworker.workers.submissions import Kind, Policy


class Standing(NamedTuple):
    """A clone's branch against its upstream. Commits are listed oldest first."""

    unpublished: list[str]
    withdrawn: bool  # it has commits that the remote once had, and no longer does
    behind: bool


def standing(
    objects: pygit2.Repository, head: str | None, upstream: str | None, once_seen: Collection[str]
) -> Standing:
    """`once_seen` are tips that the upstream has had, so their history is not ours to publish."""
    current = [] if upstream is None else [upstream]
    ahead = _history(objects, head, current)
    former = [tip for tip in once_seen if tip in objects] if ahead else []
    unpublished = _history(objects, head, [*current, *former]) if former else ahead
    return Standing(
        unpublished, len(unpublished) < len(ahead), not contains(objects, head, upstream)
    )


def described(objects: pygit2.Repository, commit_ids: list[str], target: str) -> list[Commit]:
    commits = (objects[commit_id].peel(pygit2.Commit) for commit_id in commit_ids)
    return [
        Commit(str(it.id), _author(it), _message(it).partition("\n")[0], it.author.time, target)
        for it in commits
    ]


def as_writes(
    objects: pygit2.Repository, unpublished: list[str], policy: Policy
) -> dict[str, PendingWrite]:
    """The first-parent line as pending writes. A merged side branch is kept as it is."""
    ours = set(unpublished)
    writes: dict[str, PendingWrite] = {}
    commit_id = unpublished[-1] if unpublished else None
    while commit_id in ours and commit_id is not None:
        commit = objects[commit_id].peel(pygit2.Commit)
        parents = [str(it) for it in commit.parent_ids]
        parent = parents[0] if parents else None
        edits = [
            StoredEdit(
                None, path, *(after or (DELETED, ABSENT)), before.oid if before else ABSENT,
                FILTERED, 0,
            )
            for path, before, after in differences(objects, parent, commit_id)
        ]  # fmt: skip
        hours, minutes = divmod(abs(commit.author.offset), 60)
        zone = f"{'-' if commit.author.offset < 0 else '+'}{hours:02}{minutes:02}"
        writes[commit_id] = PendingWrite(
            0, policy, _author(commit), f"{commit.author.time} {zone}", edits, Kind.ATOMIC,
            _message(commit), merged_parents=tuple(it for it in parents[1:] if it in ours),
        )  # fmt: skip
        commit_id = parent
    return dict(reversed(writes.items()))


def _history(objects: pygit2.Repository, tip: str | None, hidden: list[str]) -> list[str]:
    if tip is None:
        return []
    walker = objects.walk(tip, SortMode.TOPOLOGICAL | SortMode.REVERSE)
    for commit_id in hidden:
        walker.hide(commit_id)
    return [str(commit.id) for commit in walker]


def _author(commit: pygit2.Commit) -> str:
    return f"{to_text(commit.author.raw_name)} <{to_text(commit.author.raw_email)}>"


def _message(commit: pygit2.Commit) -> str:
    return commit.message if commit.message_encoding else to_text(commit.raw_message)
