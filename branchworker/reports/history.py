"""A target's commits."""

import os

from branchworker.events.outcomes import Commit
from branchworker.events.text import to_text
from branchworker.reads.sources import WORK, Source
from branchworker.workers.submissions import Policy


def commits_of(source: Source, policy: Policy, limit: int) -> list[Commit]:
    """As far back as the local history goes, which for a mirror begins at first contact."""
    if limit < 1 or (tip := source.local() or source.published(depth=limit + 1)) is None:
        return []
    repository = source.repository
    options = [f"--max-count={limit + 1}", "--no-show-signature", "--no-follow", "-z"]
    pathspec = [f":(literal){os.fsdecode(policy.prefix)}"] if policy.prefix else []
    listing = repository.git(
        [
            "log",
            *options,
            "--encoding=UTF-8",
            "--format=%H%n%at%n%an <%ae>%n%s",
            tip,
            "--",
            *pathspec,
        ],
        WORK,
        config={"log.mailmap": "false"},
    )
    # Where history is cut off, a commit seems to add everything, though it may be a neighbour's.
    cut_off = repository.shallow_commits() if policy.prefix else set()
    rows = (entry.split("\n", 3) for entry in to_text(listing.stdout).split("\0") if entry)
    commits = [
        Commit(commit_id, author, subject, float(date or 0), policy.target)
        for commit_id, date, author, subject in rows
        if commit_id not in cut_off
    ]
    return commits[:limit]
