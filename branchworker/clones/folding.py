"""Gets past a remote that refuses a version of a file which the user has since fixed or removed.

That version is still in an unpublished commit, so those commits are folded into one. It names
the tip that it stands for, and the branch gives way only once the remote has taken it: a refusal
of everything rewrites nothing, and a crash or a lost reply in between does no harm.
"""

import re
from dataclasses import replace

import pygit2

from branchworker.clones import replay
from branchworker.events.edits import DELETED
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.repository import commit_at
from branchworker.workers.submissions import Policy

_TRAILER = re.compile(rb"^Folded-from: ([0-9a-f]{40})$", re.MULTILINE)
_MOST_LISTED = 50


def folded(
    objects: pygit2.Repository, upstream: str | None, unpublished: list[str], policy: Policy
) -> PendingWrite | None:
    """None if folding would leave no version out, and so could not help."""
    head = unpublished[-1]
    writes = list(replay.as_writes(objects, unpublished, policy).values())
    edits = replay.edits_between(objects, upstream, head)
    versions = {(it.path, it.oid) for write in writes for it in write.edits if it.mode != DELETED}
    if versions <= {(edit.path, edit.oid) for edit in edits}:
        return None
    last = writes[-1]
    subjects = dict.fromkeys((write.message or "").partition("\n")[0] for write in writes)
    others = dict.fromkeys(write.author for write in writes if write.author != last.author)
    lines = [
        f"Fold {len(writes):,} commits into one\n",
        *(f"* {subject}" for subject in list(subjects)[-_MOST_LISTED:]),
        f"\nFolded-from: {head}",
        *(f"Co-authored-by: {author}" for author in others),
    ]
    return replace(last, edits=edits, message="\n".join(lines))


def landed(objects: pygit2.Repository, upstream: str, unpublished: list[str]) -> dict[str, str]:
    """The local tips for which the upstream has a folded commit, each with that commit."""
    return {
        tip: commit_id
        for commit_id in replay.history(objects, upstream, unpublished[-1:])
        if (named := _TRAILER.search(commit_at(objects, commit_id).raw_message))
        and (tip := named[1].decode()) in unpublished
    }
