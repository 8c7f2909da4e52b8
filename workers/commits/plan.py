"""What planning gives: commits to import, and a verdict on each pending write."""

from dataclasses import dataclass, field
from typing import NamedTuple

from branchworker.admission import Endpoint
from branchworker.workers.commits.crowds import Crowd
from branchworker.workers.commits.tree import Entry
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.copies import Copy


class PlannedCommit(NamedTuple):
    verdict: Verdict
    author: str
    date: str
    message: str
    changes: list[tuple[bytes, Entry | None]]  # deletions first
    merged_parents: tuple[str, ...]
    crowds: list[Crowd]


@dataclass(slots=True)
class Plan:
    parent: str | None
    commits: list[PlannedCommit] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    first_runs: dict[int, dict[bytes, str]] = field(default_factory=dict)
    filtered: dict[int, dict[bytes, str]] = field(default_factory=dict)  # by write
    lfs_pointers: list[str] = field(default_factory=list)
    lfs_stored: list[str] = field(default_factory=list)  # those whose content a folder has given
    copies: list[Copy] = field(default_factory=list)
    largest_rewrite: int = 0  # of the files that take the place of an earlier version

    def needs_deltas(self, endpoint: Endpoint | None) -> bool:
        """Whether the search for them costs less than the bytes that they save."""
        return self.largest_rewrite > (32 << 10 if endpoint and endpoint.is_local else 1 << 10)
