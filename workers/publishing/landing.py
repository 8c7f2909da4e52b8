"""After a lost reply or a crash: did an attempt land? Its ancestry on the remote decides.

Parents are read from the commits themselves. A revision walk would stop at the list of shallow
commits, which another branch's fetch may change at any moment, and so miss a push that landed.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import pygit2

from branchworker.admission import Failure, GitError
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.publishing.fetching import parent_commits
from branchworker.workers.repository import Repository

# Each is said before the remote has listed its branches, and so before anything was sent.
_NOT_REACHED = re.compile(
    r"^fatal: (unable to access '|repository .* not found|.* does not appear to be a git repo)"
    r"|^ssh: (connect to host|could not resolve)|unable to (connect to|look up)",
    re.MULTILINE | re.IGNORECASE,
)


class HistoryTooShallow(KeyError):
    """The mirror's history ends before the answer does."""


def never_arrived(error: GitError) -> bool:
    """Whether a push that failed like this is sure to have changed nothing."""
    return error.kind is Failure.AUTHENTICATION or bool(_NOT_REACHED.search(error.stderr))


def landed_part(
    mirror: Repository, tip: str | None, attempts: Sequence[Attempt], *, whole: bool = False
) -> Attempt | None:
    """The longest run of writes that the history of `tip` holds, of any of the attempts.

    `whole` says that the mirror has all the history that the remote, itself shallow, will give.
    """
    true_ends = mirror.shallow_commits() if whole else set()
    with mirror.objects() as objects:
        parts = [_landed(it, _history(objects, tip, it, true_ends)) for it in attempts]
    longest = max(parts, key=lambda part: len(part.verdicts), default=None)
    return longest if longest and longest.verdicts else None


def _history(
    objects: pygit2.Repository, tip: str | None, attempt: Attempt, true_ends: set[str]
) -> set[str]:
    """Enough of the history of `tip` to show which of the attempt's commits it holds."""
    history, ends = ancestry(objects, tip, {attempt.parent, attempt.head})
    if attempt.head not in history and (ends := ends - true_ends):
        older, _ = ancestry(objects, attempt.parent, set())
        if ends - older:  # what lies behind the attempt's parent cannot be its child
            raise HistoryTooShallow
    return history


def ancestry(
    objects: pygit2.Repository, start: str | None, stops: set[str | None]
) -> tuple[set[str], set[str]]:
    """The commits from `start` back to `stops`, and those of them whose parents are not here."""
    if start is None or start not in objects:
        return set(), {start} if start else set()
    seen, ends, unvisited = {start}, set(), [start]
    while unvisited:
        if (commit := unvisited.pop()) in stops:
            continue
        for parent in parent_commits(objects, commit):
            if parent not in stops and parent not in objects:
                ends.add(commit)
            elif parent not in seen:
                seen.add(parent)
                unvisited.append(parent)
    return seen, ends


def _landed(attempt: Attempt, history: set[str]) -> Attempt:
    if attempt.head in history:
        return attempt
    found = [n for n, verdict in enumerate(attempt.verdicts, 1) if verdict.commit in history]
    return replace(attempt, verdicts=attempt.verdicts[: max(found, default=0)])
