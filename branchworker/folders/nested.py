"""Repositories inside a folder. Git records the commit that each is at, not its files."""

import os
import re
from collections.abc import Collection
from enum import Enum, auto
from pathlib import Path

from branchworker.admission import Cancellation, WorkClass
from branchworker.folders.descriptors import excerpt
from branchworker.workers.repository import Repository

_DECLARED = re.compile(rb'(?m)^[ \t]*path[ \t]*=[ \t]*"?([^"\r\n]*[^"\s])')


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

    def is_unpushed(self, work: WorkClass) -> bool:
        """As `git push --recurse-submodules=check` has it: with no remote, nothing is."""
        if not self.git(["for-each-ref", "--count=1", "refs/remotes"], work).stdout:
            return False
        return bool(self.git(["rev-list", "-1", "HEAD", "--not", "--remotes"], work).stdout)


def not_checked_out(root: Path) -> set[bytes]:
    """Of the submodules that `.gitmodules` names. `git status` says nothing of files in them."""
    declared = _DECLARED.findall(excerpt(root / ".gitmodules", 2**20))
    return {it for it in declared if not os.path.lexists(root / os.fsdecode(it) / ".git")}


def with_edits(clone: Repository, paths: Collection[bytes], work: WorkClass) -> set[bytes]:
    """The submodules that have uncommitted changes, as far as their `ignore` setting cares."""
    if not paths:
        return set()
    pathspecs = (f":(literal){os.fsdecode(path)}" for path in paths)
    options = ["--porcelain=v2", "-z", "--no-renames"]
    listing = clone.git(["status", *options, "--", *pathspecs], work).stdout
    rows = (row.split(b" ", 8) for row in listing.split(b"\0") if row.startswith(b"1 "))
    return {row[8] for row in rows if row[2][2:] != b".."}
