"""Whether a path has ever held a version.

A blob that is merely in the repository may be another tenant's, so nothing is merged from it, and
no answer depends on it, until the history of the path itself shows it.
"""

import os
import posixpath
import re
from collections.abc import Callable, Collection

from branchworker.admission import WorkClass
from branchworker.workers.publishing.fetching import parents_of
from branchworker.workers.repository import Repository

DEPTHS = (64, 4096, 2**31 - 1)
"""The steps by which a shallow history is deepened, until it answers a question."""

_MOST_PATHSPECS = 32  # Git tries each on every entry
_CHANGE = re.compile(rb":\d+ \d+ (\w{40}) (\w{40}) \w+\0([^\0]*)\0")
_LOG = (
    *("log", "--raw", "-z", "--format=", "--no-abbrev", "--no-renames", "--no-follow", "--root"),
    *("--full-history", "--diff-merges=separate", "--no-show-signature", "--no-color"),
)

Version = tuple[bytes, str]


class History:
    """Collects questions while commits are planned, so that Git answers them in batches."""

    def __init__(
        self, repository: Repository, work: WorkClass, deepen: Callable[[int, int], None] | None
    ) -> None:
        """`deepen` takes a branch and a depth."""
        self._repository = repository
        self._work = work
        self._deepen = deepen
        self._answers: dict[tuple[str, bytes, str], bool] = {}
        self.questions: dict[tuple[int, str], set[Version]] = {}

    def has_held(self, branch: int, tip: str | None, path: bytes, oid: str) -> bool:
        if tip is None:
            return False
        if (tip, path, oid) not in self._answers:
            self.questions.setdefault((branch, tip), set()).add((path, oid))
        return self._answers.get((tip, path, oid), False)

    def answer(self) -> None:
        for (branch, tip), wanted in self.questions.items():
            unseen = wanted - self._versions(tip, wanted)
            for depth in DEPTHS:
                if not unseen or self._deepen is None or not self._is_cut_off(tip):
                    break
                self._deepen(branch, depth)
                unseen -= self._versions(tip, unseen)
            self._answers |= {(tip, *version): version not in unseen for version in wanted}
        self.questions = {}

    def _versions(self, tip: str, wanted: set[Version]) -> set[Version]:
        command = [*_LOG, tip, "--", *pathspecs({path for path, _ in wanted})]
        changes = _CHANGE.finditer(self._repository.git(command, self._work).stdout)
        return wanted.intersection((it[3], it[side].decode()) for it in changes for side in (1, 2))

    def _is_cut_off(self, tip: str) -> bool:
        if not (shallow := self._repository.shallow_commits()):
            return False
        roots = self._repository.git(["rev-list", "--max-parents=0", tip], self._work).stdout
        with self._repository.objects() as objects:
            ends = shallow.intersection(roots.decode().split())
            return any(parents_of(objects, commit) for commit in ends)


def pathspecs(paths: Collection[bytes]) -> list[str]:
    """That cover at least these paths."""
    if len(paths) > _MOST_PATHSPECS:
        paths = [it for it in [posixpath.commonpath(list(paths))] if it]
    return [f":(literal){os.fsdecode(path)}" for path in paths]
