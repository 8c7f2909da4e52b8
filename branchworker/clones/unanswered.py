"""A clone's push that got no answer. It may land for as long as the upstream stays at its tip.

Usually that is harmless, since the clone has the same commits. It has not after a retraction.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pygit2

from branchworker.admission import GitError
from branchworker.clones import replay
from branchworker.clones.hooks import HookRefused
from branchworker.workers.commits.tree import differences
from branchworker.workers.publishing.landing import never_arrived
from branchworker.workers.repository import commit_at


class UnansweredPush:
    """The note holds the tip, and is written beforehand because a push can outlive us."""

    def __init__(self, note: Path) -> None:
        self._note = note

    def exists(self) -> bool:
        return self._note.exists()

    def may_land_on(self, tip: str | None) -> bool:
        return self.exists() and self._note.read_text() == str(tip)

    @contextmanager
    def pushing(self, tip: str | None) -> Iterator[None]:
        if self.may_land_on(tip):  # an answer to this push says nothing of the earlier one
            yield
            return
        self._note.write_text(str(tip))
        try:
            yield
        except (GitError, HookRefused) as error:
            if isinstance(error, HookRefused) or never_arrived(error):
                self._note.unlink()
            raise
        self._note.unlink()


def originals(objects: pygit2.Repository, tip: str, unpublished: list[str]) -> dict[str, str]:
    """The first of these, as far as `tip` has the commits that they were rewritten from."""
    theirs = iter(replay.history(objects, tip, unpublished[-1:]))
    found = {}
    for commit in unpublished:
        if not (original := next((it for it in theirs if _is_part(objects, commit, it)), None)):
            break
        found[commit] = original
    return found


def _is_part(objects: pygit2.Repository, part: str, whole: str) -> bool:
    commits = [commit_at(objects, it) for it in (part, whole)]
    if len({(replay.author_of(it), it.author.time) for it in commits}) > 1:
        return False
    some, every = (
        set(differences(objects, next(map(str, it.parent_ids), None), str(it.id))) for it in commits
    )
    return bool(some) and some <= every
