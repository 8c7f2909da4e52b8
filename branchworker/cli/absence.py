"""Notices that a branch has lost most of a folder, so that `sync` does not claim success.

A folder sends only its own changes, and cannot tell a branch that was replaced from one where
somebody deleted its files. So this is reported, and nothing is brought back.
"""

from branchworker.admission import WorkClass
from branchworker.events.text import counted, printable
from branchworker.target import Target
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal import baseline
from branchworker.workers.publishing.lane import MirrorPublisher

_SAMPLE = 100  # so that the usual case costs nothing that grows with the folder


def explanation(target: Target) -> str | None:
    publisher, backlog = target.worker.publisher, target.worker.backlog
    if target.folder is None or not isinstance(publisher, MirrorPublisher):
        return None
    lane, tip = publisher.lane, publisher.position.tip
    if tip is None:  # a branch is not created until it differs from the one that it starts from
        tips = lane.mirror.fetch(lane.remote.endpoint, ["HEAD"], WorkClass.INTERACTIVE, depth=1)
        tip = tips["HEAD"]
    with backlog.context.journal.read() as db, lane.mirror.objects() as objects:
        tree = Tree(objects, tip)
        for most in (_SAMPLE, -1):
            paths = baseline.paths(db, target.folder.baseline_id, most)
            absent = sum(tree.file(target.policy.prefix + path) is None for path in paths)
            if absent <= len(paths) / 2:
                return None
    return (
        f"{printable(backlog.name)} lacks {absent:,} of the folder's {counted(len(paths), 'file')}:"
        " they were deleted there, or the branch was. Delete them here too, or publish them again"
        " with a new --state-dir"
    )
