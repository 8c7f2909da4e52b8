"""Replays the work of a user who amended or squashed commits that were published already.

Those commits stay on the remote. The new versions follow them, instead of conflicting with them.
"""

from collections.abc import Collection

import pygit2

from branchworker.clones import replay
from branchworker.workers.commits.tree import differences
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.repository import commit_at


def taken_back(
    objects: pygit2.Repository, head: str, upstream: str, former_heads: Collection[str]
) -> list[str]:
    """The published commits that the branch once had and no longer does, oldest first."""
    shared = {objects.merge_base(it, upstream) for it in former_heads if it in objects}
    dropped = (replay.history(objects, str(it), [head]) for it in shared if it is not None)
    return max(dropped, key=len, default=[])


def supersede(
    objects: pygit2.Repository, head: str, dropped: list[str], writes: list[PendingWrite]
) -> None:
    """Make the writes start from the dropped versions, of files that nobody else had changed."""
    authors = {write.author for write in writes}
    origins = {(write.author, int(write.date.partition(" ")[0])) for write in writes}
    own, foreign, amended = set(), set(), set()
    for commit_id in dropped:
        commit = commit_at(objects, commit_id)
        parent = next(map(str, commit.parent_ids), None)
        paths = {path for path, _, _ in differences(objects, parent, commit_id)}
        if (author := replay.author_of(commit)) in authors:
            own |= paths
        else:
            foreign |= paths
        if (author, commit.author.time) in origins:  # an amendment keeps both
            amended |= paths
    last_writer = {edit.path: write for write in writes for edit in write.edits}
    superseded = (own - foreign) & (last_writer.keys() | amended)
    for write in writes:
        write.edits = [edit for edit in write.edits if edit.path not in superseded]
    for edit in replay.edits_between(objects, dropped[-1], head):
        if edit.path in superseded:
            last_writer.get(edit.path, writes[-1]).edits.append(edit)
