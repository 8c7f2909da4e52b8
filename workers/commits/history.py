"""What a path has held in the past, and when it was deleted.

A blob that is merely in the repository may be another tenant's, so nothing is merged from it, and
no answer depends on it, until the history of the path itself shows it.
"""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sized
from typing import NamedTuple

from branchworker.admission import WorkClass
from branchworker.workers.commits.blobs import Later
from branchworker.workers.publishing.fetching import parent_commits
from branchworker.workers.repository import Repository

DEPTHS = (64, 4096, 2**31 - 1)
"""The steps by which a shallow history is deepened, until it answers a question."""

_MOST_PATHSPECS = 32  # Git tries each on every entry
_CHANGE = re.compile(rb":\d+ \d+ (\w{40}) (\w{40}) \w+\0([^\0]*)\0")
_COMMIT_OR_CHANGE = re.compile(rb"(\w{40})\0|" + _CHANGE.pattern)
_LOG = (
    *("log", "--raw", "-z", "--format=", "--no-abbrev", "--no-renames", "--no-follow", "--root"),
    *("--full-history", "--diff-merges=separate", "--no-show-signature", "--no-color"),
)

Version = tuple[bytes, str]


class Stop(NamedTuple):
    """A name that a file has had."""

    path: bytes
    since: str | None = None  # the commit that gave it this name, if that is known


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
        self._departures: dict[tuple[str, Stop], str | None] = {}
        self._sought: dict[tuple[int, str, str | None], set[bytes]] = {}
        self._questions: dict[tuple[int, str], set[Version]] = {}

    def has_held(self, branch: int, tip: str | None, path: bytes, oid: str) -> bool:
        """Raises Later."""
        if tip is None:
            return False
        if (tip, path, oid) not in self._answers:
            self._questions.setdefault((branch, tip), set()).add((path, oid))
            raise Later
        return self._answers[tip, path, oid]

    def departures(self, branch: int, tip: str, stops: Collection[Stop]) -> dict[Stop, str]:
        """The commit that deleted each: the first after its `since`, or the last. Raises Later."""
        for path, since in (unknown := [it for it in stops if (tip, it) not in self._departures]):
            self._sought.setdefault((branch, tip, since), set()).add(path)
        if unknown:
            raise Later
        return {stop: commit for stop in stops if (commit := self._departures[tip, stop])}

    def answer(self) -> bool:
        """Whether there were any questions."""
        questions, sought, self._questions, self._sought = self._questions, self._sought, {}, {}
        for (branch, tip), wanted in questions.items():
            unseen = set(wanted)
            for _ in self._ever_deeper(branch, tip, unseen):
                unseen -= self._versions(tip, unseen)
            self._answers |= {(tip, *version): version not in unseen for version in wanted}
        for (branch, tip, since), paths in sought.items():
            found = self._deletions(branch, tip, since, set(paths))
            self._departures |= {(tip, Stop(path, since)): found.get(path) for path in paths}
        return bool(questions or sought)

    def _deletions(
        self, branch: int, tip: str, since: str | None, unseen: set[bytes]
    ) -> dict[bytes, str]:
        span = [tip] if since is None else ["--reverse", f"{since}..{tip}"]
        command = [*_LOG, "--diff-filter=D", "--first-parent", "--format=%H", *span, "--"]
        deletions: dict[bytes, str] = {}
        for _ in self._ever_deeper(branch, tip, unseen):
            listing = self._repository.git([*command, *pathspecs(unseen)], self._work).stdout
            commit = ""
            for found in _COMMIT_OR_CHANGE.finditer(listing):
                if found[1]:
                    commit = found[1].decode()
                elif found[4] in unseen:
                    deletions[found[4]] = commit
                    unseen.remove(found[4])
            if since is not None:  # all that follows it is here
                break
        return deletions

    def _ever_deeper(self, branch: int, tip: str, unseen: Sized) -> Iterator[None]:
        """Yields for each look at the history, for as long as anything is `unseen`."""
        if unseen:
            yield
        for depth in DEPTHS:
            if (
                not unseen
                or self._deepen is None
                or not is_cut_off(self._repository, tip, self._work)
            ):
                return
            self._deepen(branch, depth)
            yield

    def _versions(self, tip: str, wanted: set[Version]) -> set[Version]:
        command = [*_LOG, tip, "--", *pathspecs({path for path, _ in wanted})]
        changes = _CHANGE.finditer(self._repository.git(command, self._work).stdout)
        return wanted.intersection((it[3], it[side].decode()) for it in changes for side in (1, 2))


def is_cut_off(repository: Repository, tip: str, work: WorkClass) -> bool:
    if not (shallow := repository.shallow_commits()):
        return False
    roots = repository.git(["rev-list", "--max-parents=0", tip], work).stdout
    with repository.objects() as objects:
        ends = shallow.intersection(roots.decode().split())
        return any(parent_commits(objects, commit) for commit in ends)


def pathspecs(paths: Collection[bytes]) -> list[str]:
    """That cover at least these paths."""
    if len(paths) > _MOST_PATHSPECS:
        paths = [it for it in [posixpath.commonpath(list(paths))] if it]
    return [f":(literal){os.fsdecode(path)}" for path in paths]
