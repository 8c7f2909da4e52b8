"""Repositories inside a folder. Git records the commit that each is at, not its files."""

import os
from enum import Enum, auto
from pathlib import Path

from branchworker.admission import Cancellation, WorkClass
from branchworker.workers.repository import Repository


class Unusable(Enum):
    BROKEN = auto()
    WITHOUT_COMMITS = auto()


class Nested(Repository):
    def __init__(self, root: Path, path: bytes, cancel: Cancellation | None) -> None:
        super().__init__(root / os.fsdecode(path) / ".git", cancel)

    def head(self, work: WorkClass) -> str | Unusable:
        result = self.git(["rev-parse", "--verify", "--quiet", "HEAD"], work, check=False)
        head = result.stdout.decode().strip()
        if result.returncode == 0 and len(head) == 40:
            return head
        return Unusable.WITHOUT_COMMITS if result.returncode in (0, 1) else Unusable.BROKEN

    def is_ahead_of(self, commit: str, work: WorkClass) -> bool:
        command = ["merge-base", "--is-ancestor", commit, "HEAD"]
        return self.git(command, work, check=False).returncode == 0
