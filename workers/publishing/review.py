"""What a fetch shows of a branch's waiting writes, before any of them is planned."""

from collections.abc import Callable
from typing import NamedTuple

import pygit2

from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.pending import Repeats
from branchworker.workers.publishing import moves, repeats
from branchworker.workers.publishing.landing import HistoryTooShallow, landed_part
from branchworker.workers.publishing.publication import Publication
from branchworker.workers.repository import Repository


class Review(NamedTuple):
    landed: Attempt | None  # an earlier push, or the part of one that the branch holds
    last_seen: str | None
    repeats: Repeats | None


def review(
    mirror: Repository,
    objects: pygit2.Repository,
    publication: Publication,
    has_arrived: Callable[[str], bool],
    *,
    whole: bool,
) -> Review:
    """Raises HistoryTooShallow, unless the mirror has the `whole` history."""
    backlog, tip, attempts = publication.backlog, publication.start, publication.open_attempts
    landed = landed_part(mirror, tip, attempts, whole=whole) if attempts else None
    position, last_seen = publication.position, publication.position.last_seen
    journal = backlog.context.journal
    accepted_at = journal.first_call(backlog.id)
    if tip and accepted_at is not None and (last_seen is None or last_seen not in objects):
        if last_seen is not None and not whole:  # the mirror has been rebuilt
            raise HistoryTooShallow
        now = backlog.context.clock.wall()
        start = backlog.read_tip if backlog.read_tip and backlog.read_tip in objects else tip
        last_seen = moves.tip_when_accepted(objects, start, accepted_at, now, whole=whole)
    after = max(journal.settled_through(backlog.id), landed.through if landed else 0)
    restored = repeats.Restored()
    if tip is not None:
        is_parents = position.tip is None  # so its commits may be another target's
        restored = repeats.after_restore(
            journal,
            objects,
            backlog,
            attempts,
            tip,
            only_if_recognised=is_parents,
            whole=whole,
        )
    lost = [it for it in attempts if landed is None or it.verdicts != landed.verdicts]
    received = repeats.after_lost_reply(journal, objects, lost, tip, after, has_arrived)
    if max(restored.through, received) <= after:
        return Review(landed, last_seen, None)
    found = repeats.sorted_out(journal, Tree(objects, tip), backlog.id, after, restored, received)
    return Review(landed, last_seen, found)
