"""Which of a clone's commits are unpublished, and the same commits on top of a new upstream."""

from collections.abc import Collection
from typing import NamedTuple

import pygit2
from pygit2.enums import SortMode

from branchworker.admission import WorkClass
from branchworker.events.edits import ABSENT, DELETED, FILTERED, FROM_FOLDER, KEEP_MODE, REGULAR
from branchworker.events.outcomes import Commit
from branchworker.events.text import to_text
from branchworker.workers.commits.tree import Entry, differences
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.repository import Repository, commit_at, contains, identity_of
from branchworker.workers.submissions import Kind, Policy

_MERGE = "Merge local commits"
_NOBODY = {"user.name": "branchworker", "user.email": "branchworker@localhost"}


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
    ahead = history(objects, head, current)
    former = [tip for tip in once_seen if tip in objects] if ahead else []
    unpublished = history(objects, head, [*current, *former]) if former else ahead
    return Standing(
        unpublished, len(unpublished) < len(ahead), not contains(objects, head, upstream)
    )


def described(objects: pygit2.Repository, commit_ids: list[str], target: str) -> list[Commit]:
    commits = (commit_at(objects, commit_id) for commit_id in commit_ids)
    return [
        Commit(str(it.id), author_of(it), _message(it).partition("\n")[0], it.author.time, target)
        for it in commits
    ]


def needs_merge(objects: pygit2.Repository, unpublished: list[str], *, signs: bool) -> bool:
    """Whether a replay would lose something: the resolutions in a merge, or a signature."""
    commits = (commit_at(objects, commit_id) for commit_id in unpublished)
    return any(len(it.parent_ids) > 1 or (it.gpg_signature[0] and not signs) for it in commits)


def is_our_merge(objects: pygit2.Repository, commit_id: str) -> bool:
    """Its first parent is the upstream's tip of the time, and its second the local commits."""
    commit = commit_at(objects, commit_id)
    return len(commit.parent_ids) == 2 and commit.raw_message.strip() == _MERGE.encode()


def merge_base(repository: Repository, head: str, upstream: str, work: WorkClass) -> str | None:
    """After merges that crossed there are several, and Git's own merge of them is the base."""

    def git(*args: str) -> list[str]:
        result = repository.git(args, work, config=_NOBODY, check=False)
        if result.returncode > 1:
            raise result.error()
        return to_text(result.stdout).split()

    base, *others = git("merge-base", "--all", head, upstream) or [""]
    for other in others:
        tree = git("merge-tree", "--write-tree", "--allow-unrelated-histories", base, other)[0]
        (base,) = git("commit-tree", "--no-gpg-sign", "-m", "Base", "-p", base, "-p", other, tree)
    return base or None


def as_merge(
    objects: pygit2.Repository,
    head: str,
    origin: str | None,
    policy: Policy,
    author: str,
    date: str,
) -> PendingWrite:
    edits = edits_between(objects, origin, head)
    return PendingWrite(
        0, policy, author, date, edits, Kind.ATOMIC, _MERGE, merged_parents=(head,), origin=origin
    )


def as_writes(
    objects: pygit2.Repository,
    unpublished: list[str],
    policy: Policy,
    upstream: str | None = None,
    *,
    flatten: bool = False,
) -> dict[str, PendingWrite]:
    """The first-parent line as pending writes.

    A merged side branch is kept as it is, unless it would bring back what the upstream dropped.
    With `flatten`, our own merges give way to the local commits that they joined.
    """
    ours = set(unpublished)
    hidden = [] if upstream is None else [upstream]
    writes: dict[str, PendingWrite] = {}
    commit_id = unpublished[-1] if unpublished else None
    while commit_id in ours and commit_id is not None:
        commit = commit_at(objects, commit_id)
        if flatten and is_our_merge(objects, commit_id):
            commit_id = str(commit.parent_ids[1])
            continue
        parent = next(map(str, commit.parent_ids), None)
        sides = [str(it) for it in commit.parent_ids[1:]]
        edits = edits_between(objects, parent, commit_id)
        hours, minutes = divmod(abs(commit.author.offset), 60)
        zone = f"{'-' if commit.author.offset < 0 else '+'}{hours:02}{minutes:02}"
        kept = [it for it in sides if it in ours and ours.issuperset(history(objects, it, hidden))]
        writes[commit_id] = PendingWrite(
            0, policy, author_of(commit), f"{commit.author.time} {zone}", edits, Kind.ATOMIC,
            _message(commit), merged_parents=tuple(kept), origin=parent,
            allow_empty=not edits and not sides,
        )  # fmt: skip
        commit_id = parent
    return dict(reversed(writes.items()))


def edits_between(objects: pygit2.Repository, old: str | None, new: str) -> list[StoredEdit]:
    return [as_edit(*change) for change in differences(objects, old, new)]


def as_edit(path: bytes, before: Entry | None, after: Entry | None) -> StoredEdit:
    """With KEEP_MODE, a change of content does not undo the other side's chmod."""
    keeps_mode = before and after and before.mode == after.mode and after.mode in REGULAR
    flags = FROM_FOLDER | FILTERED | (KEEP_MODE if keeps_mode else 0)
    base = before.oid if before else ABSENT
    return StoredEdit(None, path, *(after or (DELETED, ABSENT)), base, flags, 0)


def history(objects: pygit2.Repository, tip: str | None, hidden: list[str]) -> list[str]:
    if tip is None:
        return []
    walker = objects.walk(tip, SortMode.TOPOLOGICAL | SortMode.REVERSE)
    for commit_id in hidden:
        walker.hide(commit_id)
    return [str(commit.id) for commit in walker]


def author_of(commit: pygit2.Commit) -> str:
    return identity_of(commit.author)


def _message(commit: pygit2.Commit) -> str:
    return commit.message if commit.message_encoding else to_text(commit.raw_message)
