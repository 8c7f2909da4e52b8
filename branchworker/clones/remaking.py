"""Gets past a remote that refuses how our commits were made, once the user has put that right.

It may want them signed, by another committer, or with another message. They are then replayed
under the present settings. The user's own commits are theirs to rewrite.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from branchworker.clones import replay
from branchworker.clones.local_branch import LocalBranch
from branchworker.workers.commits.builder import Builder
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.repository import commit_at, identity_of
from branchworker.workers.submissions import Policy


class Remaking(NamedTuple):
    head: str
    policy: Policy
    misworded: dict[str, int]  # commits whose message is from an earlier template, and their writes

    def is_due(self, unpublished: list[str]) -> bool:
        return self.head in unpublished

    def apply(self, writes: Mapping[str, PendingWrite]) -> None:
        for commit in writes.keys() & self.misworded.keys():
            writes[commit].message = None

    def finish(self, local: LocalBranch) -> None:
        local.journal.set_policy(list(self.misworded.values()), self.policy.id).result()


def squashed(merge: PendingWrite, writes: list[PendingWrite]) -> PendingWrite:
    """What the merge would change, as one commit that does not keep the old ones."""
    message = "\n\n".join(it.message for it in writes if it.message) or None
    last = writes[-1]
    return replace(merge, merged_parents=(), message=message, author=last.author, date=last.date)


def needed(
    local: LocalBranch, builder: Builder, policy: Policy, unpublished: list[str]
) -> Remaking | None:
    ours, head = local.own_commits(), unpublished[-1]
    with local.clone.objects() as objects:
        unpublished = [it for it in unpublished if not replay.is_our_merge(objects, it)]
    if not ours.keys() >= set(unpublished):
        return None
    misworded = {
        commit: write.last
        for commit in unpublished
        if (write := ours[commit])
        and not write.message
        and write.policy.template != policy.template
    }
    with local.clone.objects() as objects:
        is_outdated = any(
            identity_of(it.committer) != builder.committer
            or (builder.signing is not None and not it.gpg_signature[0])
            for it in (commit_at(objects, commit) for commit in unpublished)
        )
    return Remaking(head, policy, misworded) if misworded or is_outdated else None
