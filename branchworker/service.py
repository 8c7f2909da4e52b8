"""The service: where the parts are wired together, and shut down in order."""

import atexit
import math
import os
import threading
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Literal, Self

from loguru import logger

from branchworker import resolution
from branchworker.admission import Cancellation, SshConnections, WorkClass, require_git
from branchworker.clones.setup import open_clone
from branchworker.events.authors import SERVICE_IDENTITY, parse_author
from branchworker.events.durations import Duration, seconds
from branchworker.events.errors import (
    BranchworkerError,
    Closed,
    InvalidInput,
    NotFound,
    NotPublished,
)
from branchworker.events.messages import DEFAULT_TEMPLATE
from branchworker.events.outcomes import CloseReason, OnConflict, RefusedWrite
from branchworker.events.text import counted, listed, printable, to_bytes, to_text
from branchworker.flushing import Flushing
from branchworker.folders.layout import existing
from branchworker.folders.options import FolderOptions
from branchworker.folders.setup import FolderSetup
from branchworker.housekeeping import Housekeeping
from branchworker.locations import name_for
from branchworker.reads.sources import CloneSource
from branchworker.registry import Registry
from branchworker.reports.inspector import Inspector
from branchworker.reports.shapes import ConflictCopy, TargetDiff, TargetLog, TargetStatus
from branchworker.resolution import Choice
from branchworker.settings import DEFAULT_WINDOW, GitTarget, check_on_conflict, draft_policy
from branchworker.target import Target
from branchworker.withdrawal import Withdrawals
from branchworker.workers.branch import Branch
from branchworker.workers.clock import Clock, SystemClock
from branchworker.workers.context import Context
from branchworker.workers.journal import catalog, copies, refused
from branchworker.workers.journal.database import Journal
from branchworker.workers.journal.receipts import Receipt, Receipts
from branchworker.workers.notifier import Notifier
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.rules import Limits
from branchworker.workers.submissions import Kind, Submission

_DEFAULTS = Limits()


class Service:
    """Owns a state directory. Safe to share between threads; leaving its `with` block flushes.

    Work that an earlier run left in the journal is published at once, unless `resume` is off;
    then it waits until a target on its branch is added. A service that is still open when the
    program ends is closed then.

    `context`, `workers` and `set_suspended` are for branchworker's own use, and may change.
    """

    def __init__(
        self,
        state_dir: str | os.PathLike[str],
        *,
        push_cooldown: Duration = _DEFAULTS.push_cooldown,
        committer: str = SERVICE_IDENTITY,
        retry_initial: Duration = _DEFAULTS.retry_initial,
        retry_max: Duration = _DEFAULTS.retry_max,
        buffer_limit: int = _DEFAULTS.buffer_limit,
        backlog_budget: int = _DEFAULTS.backlog_budget,
        shutdown_timeout: Duration = 10,
        resume: bool = True,
        clock: Clock | None = None,
    ) -> None:
        limits = Limits(
            seconds(push_cooldown, "push_cooldown"),
            _positive(seconds(retry_initial, "retry_initial"), "retry_initial"),
            _positive(seconds(retry_max, "retry_max"), "retry_max"),
            int(_positive(buffer_limit, "buffer_limit")),
            int(_positive(backlog_budget, "backlog_budget")),
        )
        committer = parse_author(committer) or SERVICE_IDENTITY
        self._shutdown_timeout = seconds(shutdown_timeout, "shutdown_timeout")
        require_git()
        self.state_dir = Path(state_dir).expanduser().resolve()
        journal = Journal(self.state_dir)
        self._own_clock = None
        if clock is None:
            clock = self._own_clock = SystemClock()
        self.context = Context(
            journal, Receipts(journal), clock, Notifier(), limits, committer, Cancellation()
        )
        self._ssh_connections = SshConnections(self.context.stopping)
        self.signals = self.context.notifier.signals
        self._registry = Registry(self.context)
        self._folders = FolderSetup(self.context)
        self._inspector = Inspector(journal, self._registry)
        self._targets: dict[str, Target] = {}
        self._lock = threading.RLock()
        self._closed = False
        self._closing = threading.RLock()
        self._left_at_close = 0
        self._housekeeping = Housekeeping(
            self.context, self._retire_idle_workers, self._registry.mirror
        )
        self._withdrawals = Withdrawals(
            self._registry, self._lock, self._inspector.reader, self._housekeeping.erase
        )
        try:
            self._housekeeping.erasure.finish()
            if resume:
                self._registry.resume()
            self._housekeeping.run()
        except BaseException:
            self.close(flush=False)
            raise
        atexit.register(self.__exit__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._closed and (left := self.close()):
            warnings.warn(
                f"{counted(left, 'edit')} could not be published before the service closed."
                f" {self.context.journal.fate_of_unpublished()}",
                RuntimeWarning,
                stacklevel=2,
            )

    @property
    def targets(self) -> list[Target]:
        return list(self._targets.values())

    @property
    def workers(self) -> list[Branch]:
        return self._registry.workers

    def target(self, name: str) -> Target:
        try:
            return self._targets[name]
        except KeyError:
            raise NotFound(f"no target is named '{printable(name)}'") from None

    def add_target(self, target: GitTarget) -> Target:
        if not isinstance(target, GitTarget):
            raise InvalidInput(f"add_target takes a GitTarget, not {type(target).__name__}")
        assert isinstance(target.remote, Remote)
        with self._lock:
            self._check_is_free(target.name)
            worker, policy = self._registry.join(
                target.remote, target.branch, target.parent_branch, target.policy()
            )
            added = Target(policy, worker, self._folders, self._inspector.reader)
            self._targets[target.name] = added
            return added

    def add_clone(
        self,
        folder: str | os.PathLike[str],
        *,
        name: str | None = None,
        watch: bool = True,
        poll: Duration = 60,
        remote: str | None = None,
        verify: bool = True,
        window: Duration = DEFAULT_WINDOW,
        max_window: Duration | None = None,
        on_conflict: OnConflict = "merge",
        message: str = DEFAULT_TEMPLATE,
        author: str | None = None,
        exclude: Sequence[str] = (),
        author_from: Literal["owner"] | None = None,
        allow: Sequence[str] = (),
        tracked_only: bool | None = None,
    ) -> Target:
        """Keep a clone, or a part of one, in sync both ways. Unless watched, at each flush."""
        watched = existing(folder)
        draft = draft_policy(
            name or name_for(watched), "", window, max_window, on_conflict, message
        )
        options = FolderOptions.checked(author, exclude, author_from, allow, tracked_only)
        interval = seconds(poll, "poll")
        with self._lock:
            self._check_is_free(draft.target)
            worker, policy, source = open_clone(
                self._registry, self._folders, watched, draft, options, remote=remote, verify=verify
            )
            added = Target(policy, worker, self._folders, self._inspector.reader)
            added.folder = source
            self._targets[draft.target] = added
            if watch:
                self._folders.follow(source)
                # After the first scan, so that what comes down meets committed work.
                first_scan = source.request_scan(WorkClass.LIFECYCLE)
                first_scan.add_done_callback(lambda _: worker.flush(give_up=True))
                if interval:
                    source.track("Polling", interval, lambda: worker.sync(WorkClass.BACKGROUND))
        return added

    def remove_target(self, name: str, *, forget: bool = True) -> None:
        """What it has accepted is still published. Its cursor and keys go, if `forget`."""
        with self._lock:
            self._check_is_open()
            target = self.target(name)
            del self._targets[name]
            target.mark_removed()
            if forget:
                self.context.journal.write(lambda db: catalog.forget_target(db, name)).result()
            self._registry.leave(target.worker, name)

    def flush(self, timeout: Duration | None = None) -> None:
        """Publish all that has been accepted, now, and wait for the remote to confirm it.

        Each branch gets one attempt at once. With a timeout, the wait lasts through later
        retries; without one, it ends when that attempt fails. Raises NotPublished.
        """
        self._flushing(None if timeout is None else seconds(timeout, "timeout")).run()
        self.context.notifier.drain()
        with self.context.journal.read() as db:
            waiting = catalog.branches_with_work(db)
        if stranded := [it.name for it in waiting if self._registry.worker(it.id) is None]:
            raise NotPublished(
                f"an earlier run left edits for {listed(stranded)}; add that target again, or"
                " move or discard them"
            )

    def receipt(self, receipt_id: str) -> Receipt:
        return self.context.receipts.find(receipt_id)

    def status(
        self, targets: Sequence[str] | None = None, *, fresh: bool = False, former: bool = True
    ) -> list[TargetStatus]:
        """With `fresh`, also rescan folders and ask each remote where its branch is.

        Without `former`, here and below, the work of a removed target of the same name is left out.
        """
        self.context.journal.check_process()
        if fresh:
            named = [it for it in self.targets if targets is None or it.name in targets]
            for scan in [
                it.folder.request_scan(WorkClass.INTERACTIVE) for it in named if it.folder
            ]:
                scan.exception()
        self.context.journal.catch_up(sliced=False)  # which may be a neighbour's
        return self._inspector.status(targets, fresh=fresh, former=former)

    def log(self, targets: Sequence[str] | None = None, *, limit: int = 20) -> list[TargetLog]:
        return self._inspector.log(targets, limit=limit)

    def diff(
        self, targets: Sequence[str] | None = None, *, patches: bool = True, former: bool = True
    ) -> list[TargetDiff]:
        """What has been accepted and is not on the remote yet."""
        return self._inspector.diff(targets, patches=patches, former=former)

    def discard_pending(self, name: str, *, force: bool = False, former: bool = True) -> int:
        """Drop a target's unpublished edits, wherever they wait, and return their number.

        A push in doubt is resolved first. With `force`, it is no error if that cannot be done.
        """
        since = self._since(name, former)
        count = 0
        for branch in self._withdrawals.branches(name, since):
            count += self._withdrawals.discard(branch, name, since, force=force)
        self._retire_idle_workers()
        return count

    def move_pending(self, name: str, *, force: bool = False, former: bool = True) -> int:
        """Send edits that wait for a target's earlier remote or branch to its present one."""
        since = self._since(name, former)
        with self.context.journal.read() as db:
            target = next(iter(catalog.targets(db, name)), None)
        if target is None:
            raise NotFound(f"target {name} has been removed; add it again, with its new place")
        count = sum(
            self._withdrawals.move(source, target, since, force=force)
            for source in self._withdrawals.branches(name, since)
            if source.id != target.branch
        )
        self._retire_idle_workers()
        return count

    def conflicts(self, name: str) -> list[ConflictCopy]:
        """The files of a target that are kept twice, each with the side whose version it has."""
        return self._inspector.conflicts(self._inspector.records([name])[0])

    def resolve(
        self, name: str, path: str, *, mine: bool | None = None, keep: str | None = None
    ) -> Choice:
        """Keep one version of such a file, and remove its copies. `path` may also name one copy.

        It is relative to the repository. Give `mine`, or as `keep` the file or copy whose content
        is to stay. The change is published like any other edit.
        """
        self._check_is_open()
        (record,) = self._inspector.records([name])
        with self.context.journal.read() as db:
            noted = [to_text(it.copy) for it in copies.of_path(db, record.branch, to_bytes(path))]
        found = self._inspector.conflicts(record)
        choice = resolution.choose(found, path, mine=mine, keep=keep, noted=noted)
        folder = self._targets[name].folder if name in self._targets else None
        reader = self._inspector.reader
        dropped = [(to_bytes(choice.path), to_bytes(it)) for it in choice.copies]
        self.context.journal.write(lambda db: copies.note(db, record.branch, dropped)).result()
        if isinstance(source := reader.source(record.branch), CloneSource):
            resolution.apply_in_clone(source.repository, choice)
            return choice
        author = folder.author if folder else ""
        edits = reader.look(record.branch, lambda view: resolution.edits_for(view, choice, author))
        if isinstance(edits, InvalidInput):
            raise edits
        message = f"Resolve the conflict in {printable(choice.path)}"
        with self._lock, self.context.journal.read() as db:
            worker = self._running(db, record.branch, name)
            stored = worker.accept(Submission(record.policy, Kind.ATOMIC, edits, author, message))
        stored.result()
        return choice

    def set_suspended(self, name: str, suspended: bool) -> None:
        """`Target.suspend` and `resume`, also for a target that this run has not added."""
        with self._lock:
            self._check_is_open()
            branch = self._inspector.records([name])[0].branch
            if (worker := self._registry.worker(branch)) is None:
                write = partial(catalog.set_suspended, branch_id=branch, suspended=suspended)
                self.context.journal.write(write).result()
                return
        worker.set_suspended(suspended)

    def refused(self, target: str | None = None) -> list[RefusedWrite]:
        with self.context.journal.read() as db:
            return refused.listing(db, target)

    def retry_refused(self, refused_id: int, *, on_conflict: OnConflict | None = None) -> Receipt:
        """Submit it again, behind all that has been accepted since.

        `on_conflict` takes the place of the target's policy, and of the write's preconditions.
        """
        with self._lock, self.context.journal.read() as db:
            self._check_is_open()
            branch, policy_id, write = refused.load(db, refused_id)
            worker = self._running(db, branch, write.target)
            current = self._targets.get(write.target)
            policy = catalog.policies(db, branch)[policy_id]
            if current and (current.worker, current.policy.prefix) == (worker, policy.prefix):
                policy = current.policy
            edits = write.edits
            if on_conflict is not None:
                draft = policy._replace(on_conflict=check_on_conflict(on_conflict))
                register = partial(catalog.register_policy, branch_id=branch, draft=draft)
                policy = self.context.journal.write(register).result()
                edits = [edit._replace(expect=None) for edit in edits]
            submission = Submission(policy, Kind.ATOMIC, edits, edits[-1].author, write.message)
            stored = worker.accept(submission, lambda db: refused.take_back(db, refused_id))
        return stored.result()

    def discard_refused(self, refused_id: int) -> None:
        """Its content leaves the state directory within a minute, or at `close`."""
        erase = self._housekeeping.erase
        self.context.journal.write(
            lambda db: erase(refused.discard_for_good(db, refused_id))
        ).result()

    def close(self, *, flush: bool = True) -> int:
        """Flush for up to `shutdown_timeout`, then stop. Return how many edits are unpublished."""
        if self.context.journal.is_inherited:
            return 0
        with self._closing:
            if not self._closed:
                self._closed = True
                atexit.unregister(self.__exit__)
                try:
                    if flush:
                        self._flush_for_shutdown()
                finally:
                    self._stop()
            return self._left_at_close

    def _stop(self) -> None:
        context = self.context
        self._end_intake()
        context.stopping.cancel()  # before the lock, whose holder may be waiting for Git
        self._housekeeping.stop()
        with self._lock, ExitStack() as last_to_first:
            last_to_first.callback(self._ssh_connections.close)
            if self._own_clock is not None:
                last_to_first.callback(self._own_clock.close)
            last_to_first.callback(context.notifier.close)
            last_to_first.callback(context.receipts.close)
            last_to_first.callback(context.journal.close)
            last_to_first.callback(self._housekeeping.erasure.finish)
            last_to_first.callback(self._count_what_is_left)
            last_to_first.callback(self._registry.stop)
            last_to_first.callback(self._folders.close)
            self._end_intake()  # of a target that was being added
            for target in self.targets:
                if target.folder is not None:
                    target.folder.join()

    def _count_what_is_left(self) -> None:
        self.context.journal.catch_up()
        with self.context.journal.read() as db:
            self._left_at_close = catalog.unpublished_edits(db)

    def _flush_for_shutdown(self) -> None:
        flushing = self._flushing(self._shutdown_timeout)._replace(
            give_up=True, reason=CloseReason.SHUTDOWN, after_scan=self._end_intake
        )
        try:
            flushing.run()
        except BranchworkerError as error:
            logger.warning("At shutdown: {}", error)

    def _end_intake(self) -> None:
        """Once this returns, every edit that was or will be acknowledged is in a mailbox."""
        for target in self.targets:
            if target.folder is not None:
                target.folder.stop()
        for worker in self._registry.workers:
            worker.close_intake()
        self.context.journal.catch_up()

    def _flushing(self, timeout: float | None) -> Flushing:
        self.context.journal.check_process()
        folders = [target.folder for target in self.targets if target.folder is not None]
        return Flushing(self._registry.workers, folders, timeout)

    def _running(self, db: Connection, branch: int, name: str) -> Branch:
        worker = self._registry.revive(db, catalog.branch(db, branch))
        if worker is None or worker.publisher.two_way:
            raise InvalidInput(f"target {name} must be running for that")
        return worker

    def _since(self, name: str, former: bool) -> int:
        self._check_is_open()
        (record,) = self._inspector.records([name])
        return 0 if former else record.since

    def _check_is_open(self) -> None:
        self.context.journal.check_process()
        if self._closed:
            raise Closed("the service is closed")

    def _check_is_free(self, name: str) -> None:
        self._check_is_open()
        if name in self._targets:
            raise InvalidInput(f"there is already a target named {name}")

    def _retire_idle_workers(self) -> None:
        with self._lock:
            if not self._closed:
                self._registry.retire_idle()


def _positive(number: float, what: str) -> float:
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 < number < math.inf:
        raise InvalidInput(f"{what} must be a number above zero, not {number!r}")
    return number
