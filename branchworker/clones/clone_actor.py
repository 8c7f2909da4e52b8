"""A clone's side of the branch worker: an actor that starts its commits, exchanges and upkeep.

One of each may be under way, so that windows are committed while a push hangs.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from branchworker.admission import WorkClass
from branchworker.clones.deferring import FilesHeld
from branchworker.clones.hooks import HookRefused
from branchworker.clones.publisher import ClonePublisher
from branchworker.clones.users_git import Suspended
from branchworker.folders.scan_scheduler import Scheduler
from branchworker.workers.backlog import Job
from branchworker.workers.branch import Branch
from branchworker.workers.commits.sealing import SigningFailed
from branchworker.workers.mailbox import Mailbox

_Then = Callable[[Future[Any]], object]


class CloneActor:
    two_way = True
    verb = "sync"

    def __init__(self, publisher: ClonePublisher, scheduler: Scheduler) -> None:
        self.branch: Branch | None = None
        self.publisher = publisher
        self.check = publisher.check
        self._threads = scheduler.threads
        self._mailbox = Mailbox(scheduler.clock)
        # Only the actor changes the rest.
        self._window: tuple[int, Future[None] | None] = (0, None)  # the newest that is closed
        self._running: set[str] = set()
        self._next: dict[str, tuple[Callable[[], object], list[_Then]]] = {}
        self._idlers: list[Future[None]] = []
        self._has_published = self._closed = False
        self._held = False  # the last publication failed for something that an edit may mend

    def publish(self, job: Job) -> None:
        self._mailbox.tell(self._publish, job)

    def record(self, through: int, stored: Future[None] | None) -> None:
        self._mailbox.tell(self._record, (through, stored))

    def resume(self) -> None:
        self._mailbox.tell(self._record, None)

    def wait_until_idle(self) -> None:
        idle: Future[None] = Future()
        self._mailbox.tell(self._idlers.append, idle)
        self._mailbox.tell(self._release_idlers)
        idle.result()

    def close(self) -> None:
        self._mailbox.tell(self._close)
        self.wait_until_idle()

    # What follows runs in the actor.

    def _close(self) -> None:
        self._closed = True
        self._mailbox.close()

    def _publish(self, job: Job) -> None:
        self._window = job.through, job.stored
        publish = partial(self.publisher.publish, job, self._threads)
        self._start("publish", publish, partial(self._published, job))

    def _published(self, job: Job, done: Future[bool]) -> None:
        error = done.exception()
        self._held = isinstance(error, FilesHeld | HookRefused | SigningFailed | Suspended)
        if isinstance(error, Exception):
            job.finish(error, False)
        elif self._has_published:
            job.finish(None, done.result())
        else:  # a one-off sync would end before its upkeep was ever done
            self._has_published = True
            self._keep_up(lambda _: job.finish(None, done.result()))
            return
        self._keep_up()

    def _record(self, window: tuple[int, Future[None] | None] | None) -> None:
        self._window = window or self._window
        if not self._closed:
            self._start("record", partial(self.publisher.record, *self._window), self._recorded)

    def _recorded(self, done: Future[None]) -> None:
        if done.exception() is None:  # the next publication meets a failure again, and reports it
            self._keep_up()
            if self.branch is not None and self._held:
                self.branch.sync(WorkClass.INTERACTIVE, at_once=True)  # what held it is over

    def _keep_up(self, *then: _Then) -> None:
        self._start("upkeep", self.publisher.upkeep.run, *then)

    def _start(self, kind: str, work: Callable[[], object], *then: _Then) -> None:
        """Of the calls that come while one of their kind runs, the newest stands for all."""
        if kind in self._running:
            _, earlier = self._next.get(kind, (work, []))
            self._next[kind] = work, [*earlier, *then]
            return
        self._running.add(kind)
        try:
            done = self._threads.submit(work)
        except RuntimeError as error:  # no thread can be started
            done = Future()
            done.set_exception(error)
        done.add_done_callback(lambda _: self._mailbox.tell(self._ended, kind, then, done))

    def _ended(self, kind: str, then: tuple[_Then, ...], done: Future[Any]) -> None:
        self._running.remove(kind)
        if kind in self._next:
            work, later = self._next.pop(kind)
            self._start(kind, work, *later)
        for react in dict.fromkeys(then):
            react(done)
        self._release_idlers()

    def _release_idlers(self) -> None:
        while self._idlers and not self._running:
            self._idlers.pop().set_result(None)
