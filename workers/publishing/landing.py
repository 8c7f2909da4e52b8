"""After a lost reply or a crash: did an attempt land? Its ancestry on the remote decides."""

from collections.abc import Sequence
from dataclasses import replace

from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.publishing.mirror import Mirror


class HistoryTooShallow(Exception):
    """The mirror's history ends before the answer does."""


def landed_part(
    mirror: Mirror, tip: str | None, attempts: Sequence[Attempt], *, whole: bool = False
) -> Attempt | None:
    """The longest run of writes that the history of `tip` holds, of any of the attempts.

    `whole` says that the mirror has all the history that the remote will give.
    """
    ends = set() if whole else mirror.shallow_commits()
    parts = [_landed(attempt, _history(mirror, tip, attempt, ends)) for attempt in attempts]
    longest = max(parts, key=lambda part: len(part.verdicts), default=None)
    return longest if longest and longest.verdicts else None


def _history(mirror: Mirror, tip: str | None, attempt: Attempt, ends: set[str]) -> set[str]:
    """What `tip` has that the attempt's parent does not."""
    if tip is None or tip == attempt.parent:
        return set()
    history = set()
    with mirror.objects() as objects:
        walker = objects.walk(tip)
        if attempt.parent is not None and attempt.parent in objects:
            walker.hide(attempt.parent)
        for commit in walker:
            history.add(commit_id := str(commit.id))
            if commit_id == attempt.head:
                return history
    if history & ends:
        raise HistoryTooShallow
    return history


def _landed(attempt: Attempt, history: set[str]) -> Attempt:
    if attempt.head in history:
        return attempt
    found = [n for n, verdict in enumerate(attempt.verdicts, 1) if verdict.commit in history]
    return replace(attempt, verdicts=attempt.verdicts[: max(found, default=0)])
