"""Gathers the branches of one remote and one set of credentials into rounds."""

import threading
from collections import deque
from concurrent.futures import Future

from branchworker.admission import capacity
from branchworker.workers.backlog import Backlog, Job
from branchworker.workers.context import Context
from branchworker.workers.journal.leases import Lease
from branchworker.workers.publishing.damage import suggests_exhaustion
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.publication import Position, Publication
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.publishing.repack import Repacking, merge_packs
from branchworker.workers.publishing.rounds import Round
from branchworker.workers.submissions import Submission

_MOST_REFS_PER_FETCH = 500


class Lane:
    """A lone branch goes at once. Branches gather only while every runner is busy."""

    def __init__(self, context: Context, mirror: Mirror, remote: Remote) -> None:
        self.remote = remote
        self.mirror = mirror
        self._context = context
        self._repacking = Repacking()
        self._changed = threading.Condition()
        self._ready: deque[Publication] = deque()
        self._runners = 0
        self._most_runners = max(capacity() // 2, 2)
        self._runners_in_trouble = 0

    def enqueue(self, *publications: Publication, free_runners: int = 0) -> None:
        with self._changed:
            self._ready += publications
            wanted = len(publications) - free_runners
            for _ in range(min(wanted, self._most_runners - self._runners)):
                runner = threading.Thread(
                    target=self._run, name="branchworker-publish", daemon=True
                )
                try:
                    runner.start()
                except RuntimeError:
                    if not self._runners:
                        self._ready.clear()
                        raise
                else:
                    self._runners += 1

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._runners == 0)

    def _run(self) -> None:
        while self._run_round():
            self._tidy()

    def _run_round(self) -> bool:
        with self._changed:
            group = self._next_group()
            if not group:
                self._runners -= 1
                self._changed.notify_all()
                return False
            in_trouble = group[0].position.troublesome
            self._runners_in_trouble += in_trouble
        try:
            unfinished = Round(self._context, self.mirror, self.remote, group).run()
            self.enqueue(*unfinished, free_runners=1)
        except Exception as error:  # a job that is never finished would stop its branch for good
            for publication in group:
                publication.finish(error)
        with self._changed:
            self._runners_in_trouble -= in_trouble
        return True

    def _next_group(self) -> list[Publication]:
        """Branches that have stalled before get half of the runners, however many they are."""
        crowded = self._runners_in_trouble >= self._most_runners // 2
        group: list[Publication] = []
        passed_over = []
        while self._ready and self._has_room(group, self._ready[0]):
            publication = self._ready.popleft()
            stranger = bool(group) and publication.push_group is not group[0].push_group
            if stranger or (crowded and publication.position.troublesome):
                passed_over.append(publication)
            else:
                group.append(publication)
        self._ready.extendleft(reversed(passed_over))
        return group

    def _has_room(self, group: list[Publication], publication: Publication) -> bool:
        """More branches can share their first fetch than may share a push."""
        if len(group) < self.remote.refs_per_push:
            return True
        return publication.is_first_contact and len(group) < _MOST_REFS_PER_FETCH

    def _tidy(self) -> None:
        with self.mirror.in_use() as mirror:
            failure = self._repacking.run(mirror, lambda: merge_packs(mirror))
            if failure is not None and not suggests_exhaustion(failure):
                mirror.generations.discard(mirror.git_dir)
        self.mirror.generations.sweep()  # each retry of a long outage may leave half a pack


class MirrorPublisher:
    """A branch's publisher when there is no clone."""

    two_way = False
    verb = "publish"

    def __init__(self, backlog: Backlog, lane: Lane, parent_branch: str | None) -> None:
        self.lane = lane
        self.position = Position(parent_branch, backlog.confirmed_tip, backlog.confirmed_tip)
        self.backlog = backlog
        self._lease: Lease | None = None

    def publish(self, job: Job) -> None:
        if job.lease != self._lease:  # another member may have published meanwhile
            self._lease, tip = job.lease, self.backlog.confirmed_tip
            self.position = Position(self.position.parent_branch, tip, tip)
        self.lane.enqueue(Publication(self.backlog, self.position, job))

    def record(self, through: int, stored: Future[None] | None) -> None:
        """Commits are made when they are pushed."""

    def check(self, submission: Submission) -> None:
        """It takes every kind, at any time."""

    def wait_until_idle(self) -> None:
        self.lane.wait_until_idle()

    def close(self) -> None:
        """The lane is shared, and outlives this branch."""
