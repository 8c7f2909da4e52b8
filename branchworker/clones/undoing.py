"""Finds the pulled changes that a user undid unawares, by committing a file that lagged behind."""

from collections.abc import Mapping, Sequence

import pygit2

from branchworker.clones.clone import Move
from branchworker.clones.lagging_notes import Laggards
from branchworker.clones.swap import NOTHING
from branchworker.events.edits import FILE
from branchworker.events.paths import git_problem
from branchworker.workers.commits.tree import Entry, differences
from branchworker.workers.repository import commit_at, contains

RESTORING = "Restore the remote's changes to "
_COMMITS = ("commit:", "commit (amend):")


def has_restoration(objects: pygit2.Repository, commits: Sequence[str]) -> bool:
    """Replayed by itself, the commit before it would conflict with the file's later changes."""
    return any(commit_at(objects, it).raw_message.startswith(RESTORING.encode()) for it in commits)


def undone_by(
    objects: pygit2.Repository, moves: Sequence[Move], lagging: Mapping[bytes, str]
) -> Laggards:
    """For each file, the version that theirs derives from and the one that HEAD had before."""
    undone: Laggards = {}
    untouched = {path for path in lagging if not git_problem(path)}  # which no index can hold
    for position, move in enumerate(moves):
        if not untouched or move.old not in objects or move.new not in objects:
            break
        resets = (it for it in moves[position:] if it.why.startswith("reset:"))
        stands = all(it.new in objects and contains(objects, it.new, move.new) for it in resets)
        for path, before, _ in differences(objects, move.old, move.new):
            if path in untouched and stands and move.why.startswith(_COMMITS):
                undone[path] = Entry(FILE, lagging[path]), before or NOTHING
            untouched.discard(path)
    return undone
