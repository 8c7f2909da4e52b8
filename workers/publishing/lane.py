"""Gathers the branches of one remote and one set of credentials into rounds."""

import threading
from collections import deque
from concurrent.futures import Future

from loguru import logger

from branchworker.admission import AdmissionCancelled, capacity
from branchworker.events.errors import BranchworkerError
from branchworker.workers.backlog import Backlog, Job
from branchworker.workers.context import Context
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.publication import Position, Publication
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.publishing.repack import needs_repack, repack
from branchworker.workers.publishing.rounds import Round


class Lane:
    """A lone branch goes at once. Branches gather only while every runner is busy."""

    def __init__(self, context: Context, mirror: Mirror, remote: Remote) -> None:
        self.remote = remote
        self.mirror = mirror
        self._context = context
        self._changed = threading.Condition()
        self._ready: deque[Publication] = deque()
        self._runners = 0
        self._most_runners = max(capacity() // 2, 2)

    def enqueue(self, *publications: Publication) -> None:
        with self._changed:
            self._ready += publications
            for _ in range(min(len(publications), self._most_runners - self._runners)):
                self._runners += 1
                threading.Thread(target=self._run, name="branchworker-publish", daemon=True).start()

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._runners == 0)

    def _run(self) -> None:
        while group := self._next_group():
            self.enqueue(*Round(self._context, self.mirror, self.remote, group).run())
            del group
            self._tidy()

    def _next_group(self) -> list[Publication]:
        with self._changed:
            group: list[Publication] = []
            passed_over = []
            while self._ready and len(group) < self.remote.refs_per_push:
                publication = self._ready.popleft()
                if not group or publication.company is group[0].company:
                    group.append(publication)
                else:
                    passed_over.append(publication)
            self._ready.extendleft(reversed(passed_over))
            if not group:
                self._runners -= 1
                self._changed.notify_all()
            return group

    def _tidy(self) -> None:
        if not self.mirror.repacking.acquire(blocking=False):
            return
        try:
            if needs_repack(self.mirror):
                repack(self.mirror)
        except AdmissionCancelled:
            pass
        except (BranchworkerError, OSError) as error:
            logger.warning("Could not repack {}, so it is rebuilt: {}", self.mirror.git_dir, error)
            self.mirror.discard(self.mirror.generation)
        finally:
            self.mirror.repacking.release()


class MirrorPublisher:
    """A branch's publisher when there is no clone."""

    two_way = False

    def __init__(self, backlog: Backlog, lane: Lane, parent_branch: str | None) -> None:
        self.lane = lane
        self.position = Position(parent_branch, backlog.confirmed_tip)
        self._backlog = backlog

    def publish(self, job: Job) -> None:
        self.lane.enqueue(Publication(self._backlog, self.position, job))

    def record(self, through: int, stored: Future[None] | None) -> None:
        """Commits are made when they are pushed."""

    def wait_until_idle(self) -> None:
        self.lane.wait_until_idle()

    def close(self) -> None:
        """The lane is shared, and outlives this branch."""
