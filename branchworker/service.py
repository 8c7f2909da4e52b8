"""The service: the library's entry point."""

import atexit
import math
import os
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, Unpack

from loguru import logger

from branchworker import resolution
from branchworker.admission import WorkClass, require_git
from branchworker.clones.opening import open_clone
from branchworker.events.authors import SERVICE_IDENTITY, parse_author
from branchworker.events.durations import Duration, seconds
from branchworker.events.errors import (
    BranchworkerError,
    Closed,
    InvalidInput,
    NotFound,
    NotPublished,
    Unavailable,
)
from branchworker.events.outcomes import CloseReason, OnConflict, RefusedWrite
from branchworker.events.signals import Signals
from branchworker.events.text import counted, listed, printable, to_bytes, to_text
from branchworker.flushing import Flushing
from branchworker.folders.folder import Folder
from branchworker.folders.layout import existing
from branchworker.git_target import GitTarget, draft_policy
from branchworker.locations import name_for
from branchworker.member import Member, MemberSettings
from branchworker.reads.sources import CloneSource
from branchworker.reports.shapes import ConflictCopy, TargetDiff, TargetLog, TargetStatus
from branchworker.resolution import Choice
from branchworker.settings import (
    FolderKeywords,
    FolderOptions,
    TargetOptions,
    check_on_conflict,
)
from branchworker.target import Target, join
from branchworker.workers.branch import Branch
from branchworker.workers.clock import Clock, monotonic
from branchworker.workers.context import Context
from branchworker.workers.receipts import Receipt
from branchworker.workers.rules import Limits
from branchworker.workers.submissions import Kind, Submission

_DEFAULTS = Limits()
_LAST_PUSH = 5.0
_rejoining = threading.RLock()
_parents_members: list[Member] = []  # kept, so that nothing cleans up what the parent still uses


class Service:
    """Safe to share between threads, and to use after a fork. Leaving its `with` block flushes.

    Any number of processes may have one on the same state directory, or on any machine with the
    same `database`.

    Work that an earlier run left in the journal is published at once, unless `resume` is off;
    then it waits until a target on its branch is added. A service that is still open when the
    program ends is closed then.

    `context`, `workers`, `abandoned` and `set_suspended` are internal, and may change.
    """

    def __init__(
        self,
        state_dir: str | os.PathLike[str],
        *,
        database: str | None = None,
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
        if database is not None and not isinstance(database, str):
            raise InvalidInput(f"database must be a URL, not {type(database).__name__}")
        require_git()
        self.state_dir = Path(state_dir).expanduser().resolve()
        self.signals = Signals()
        self._settings = MemberSettings(
            self.state_dir, limits, committer, resume, clock, self.signals, database
        )
        self._targets: dict[str, Target] = {}
        self._closed = False
        self._closing = threading.RLock()
        self._own_member = Member(self._settings, self._present)
        atexit.register(self.__exit__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._closed and self.close() and (left := self.abandoned):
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
    def context(self) -> Context:
        return self._present().context

    @property
    def workers(self) -> list[Branch]:
        return self._present().registry.workers

    @property
    def abandoned(self) -> int:
        """How many of the edits that `close` left are on branches that no other member has."""
        return self._own_member.abandoned_at_close

    def target(self, name: str) -> Target:
        try:
            return self._targets[name]
        except KeyError:
            raise NotFound(f"no target is named '{printable(name)}'") from None

    def add_target(self, target: GitTarget) -> Target:
        if not isinstance(target, GitTarget):
            raise InvalidInput(f"add_target takes a GitTarget, not {type(target).__name__}")
        member = self._open_member()
        with member.registry.lock:
            self._check_is_free(target.name)
            added = Target(self._present, *join(member, target), target)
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
        window: Duration = TargetOptions.window,
        max_window: Duration | None = TargetOptions.max_window,
        on_conflict: OnConflict = TargetOptions.on_conflict,
        message: str = TargetOptions.message,
        **folder_options: Unpack[FolderKeywords],
    ) -> Target:
        """Keep a clone, or a part of one, in sync both ways. Unless watched, at each flush."""
        watched = existing(folder)
        commits = TargetOptions(
            window=window, max_window=max_window, on_conflict=on_conflict, message=message
        )
        draft = draft_policy(name or name_for(watched), commits)
        options = FolderOptions(**folder_options)
        interval = seconds(poll, "poll")
        member = self._open_member()
        if member.journal.is_remote:
            raise InvalidInput("a clone belongs to one machine, so use a service with no database")
        registry, folders = member.registry, member.folders
        with registry.lock:
            self._check_is_free(draft.target)
            worker, policy, source = open_clone(
                registry, folders, watched, draft, options, remote=remote, verify=verify
            )
            added = self._targets[draft.target] = Target(self._present, worker, policy)
            added.folder = source
            if watch:
                folders.follow(source)
                # After the first scan, so that what comes down meets committed work.
                first_scan = source.request_scan(WorkClass.LIFECYCLE)
                first_scan.add_done_callback(lambda _: worker.flush(give_up=True))
                if interval:
                    source.track("Polling", interval, lambda: worker.sync(WorkClass.BACKGROUND))
        return added

    def remove_target(self, name: str, *, forget: bool = True) -> None:
        """What it has accepted is still published. With `forget`, its last user drops its keys."""
        member = self._open_member()
        with member.registry.lock:
            self._open_member()
            target = self.target(name)
            del self._targets[name]
            target.mark_removed()
            member.registry.leave(target.worker, name, forget=forget)

    def flush(self, timeout: Duration | None = None) -> None:
        """Publish all that has been accepted, now, and wait for the remote to confirm it.

        Each branch gets one attempt at once. With a timeout, the wait lasts through later
        retries; without one, it ends when that attempt fails. Raises NotPublished.
        """
        member, began = self._present(), monotonic()
        registry = member.registry
        patience = None if timeout is None else seconds(timeout, "timeout")
        member.journal.catch_up(sliced=False)
        with suppress(Unavailable):  # then that is done when it is back
            registry.resume()  # a member may have left just now
        (own := self._flushing(patience)).run(began)
        registry.await_holders(began, patience)
        registry.resume()  # what a dead one has left
        Flushing(list({*self.workers} - {*own.branches}), [], patience).run(began)
        member.context.notifier.drain()
        waiting = [it for it in member.journal.branches_with_work() if not registry.worker(it.id)]
        if stranded := [it.name for it in waiting if not registry.is_left_to_peer(it)]:
            raise NotPublished(
                f"an earlier run left edits for {listed(stranded)}; add that target again, or"
                " move or discard them"
            )

    def flush_stored(self, names: Sequence[str], timeout: Duration | None = None) -> None:
        """For a command that has no targets: whichever member holds their branches publishes."""
        journal = self._present().journal
        awaited = {branch: it for it in names for branch in journal.branches_awaited_by(it, 0)}
        workers = [self._running(branch, name) for branch, name in awaited.items()]
        Flushing(workers, [], None if timeout is None else seconds(timeout, "timeout")).run()

    def receipt(self, receipt_id: str) -> Receipt:
        return self.context.receipts.find(receipt_id)

    def status(
        self, targets: Sequence[str] | None = None, *, fresh: bool = False, former: bool = True
    ) -> list[TargetStatus]:
        """With `fresh`, also rescan folders and ask each remote where its branch is.

        Without `former`, here and below, the work of a removed target of the same name is left out.
        """
        member = self._present()
        if fresh:
            named = [it for it in self.targets if targets is None or it.name in targets]
            for scan in [
                it.folder.request_scan(WorkClass.INTERACTIVE) for it in named if it.folder
            ]:
                scan.exception()
        member.journal.catch_up(sliced=False)  # which may be a neighbour's
        return member.inspector.status(targets, fresh=fresh, former=former)

    def log(self, targets: Sequence[str] | None = None, *, limit: int = 20) -> list[TargetLog]:
        return self._present().inspector.log(targets, limit=limit)

    def diff(
        self, targets: Sequence[str] | None = None, *, patches: bool = True, former: bool = True
    ) -> list[TargetDiff]:
        """What has been accepted and is not on the remote yet."""
        return self._present().inspector.diff(targets, patches=patches, former=former)

    def discard_pending(self, name: str, *, force: bool = False, former: bool = True) -> int:
        """Drop a target's unpublished edits, wherever they wait, and return their number.

        A push in doubt is resolved first. With `force`, it is no error if that cannot be done.
        """
        member, since = self._open_member(), self._since(name, former)
        count = member.withdrawals.discard(name, since, force=force)
        member.housekeeping.erasure.review()
        member.registry.retire_idle()
        return count

    def move_pending(self, name: str, *, force: bool = False, former: bool = True) -> int:
        """Send edits that wait for a target's earlier remote or branch to its present one."""
        member, since = self._open_member(), self._since(name, former)
        if not (targets := member.journal.targets(name)):
            raise NotFound(f"target {name} has been removed; add it again, with its new place")
        count = member.withdrawals.move(targets[0], since, force=force)
        member.registry.retire_idle()
        return count

    def conflicts(self, name: str) -> list[ConflictCopy]:
        """The files of a target that are kept twice, each with the side whose version it has."""
        inspector = self._present().inspector
        return inspector.conflicts(inspector.records([name])[0])

    def resolve(
        self,
        name: str,
        path: str,
        *,
        mine: bool | None = None,
        keep: str | None = None,
        author: str | None = None,
    ) -> Choice:
        """Keep one version of such a file, and remove its copies. `path` may also name one copy.

        It is relative to the repository. Give `mine`, or as `keep` the file or copy whose content
        is to stay. The change is published like any other edit.
        """
        member = self._open_member()
        journal, reader = member.journal, member.inspector.reader
        (record,) = member.inspector.records([name])
        noted = [to_text(it.copy) for it in journal.copies_of(record.branch, to_bytes(path))]
        found = member.inspector.conflicts(record)
        choice = resolution.choose(found, path, mine=mine, keep=keep, noted=noted)
        folder = self._targets[name].folder if name in self._targets else None
        dropped = [(to_bytes(choice.path), to_bytes(it)) for it in choice.copies]
        journal.note_copies(record.branch, dropped).result()
        if isinstance(source := reader.source(record.branch), CloneSource):
            resolution.apply_in_clone(source.repository, choice)
            return choice
        author = parse_author(author) or (folder.author if folder else "")
        edits = reader.look(record.branch, lambda view: resolution.edits_for(view, choice, author))
        if isinstance(edits, InvalidInput):
            raise edits
        message = f"Resolve the conflict in {printable(choice.path)}"
        with member.registry.lock:
            worker = self._running(record.branch, name)
            stored = worker.accept(Submission(record.policy, Kind.ATOMIC, edits, author, message))
        stored.result()
        return choice

    def set_suspended(self, name: str, suspended: bool) -> None:
        """`Target.suspend` and `resume`, also for a target that this run has not added."""
        member = self._open_member()
        branch = member.inspector.records([name])[0].branch
        if (worker := member.registry.worker(branch)) is None:
            member.journal.set_suspended(branch, suspended).result()
        else:
            worker.set_suspended(suspended)

    def refused(self, target: str | None = None) -> list[RefusedWrite]:
        return self.context.journal.refused_writes(target)

    def retry_refused(self, refused_id: int, *, on_conflict: OnConflict | None = None) -> Receipt:
        """Submit it again, behind all that has been accepted since.

        `on_conflict` takes the place of the target's policy, and of the write's preconditions.
        """
        member = self._open_member()
        with member.registry.lock:
            branch, policy_id, write = member.journal.refused_write(refused_id)
            worker = self._running(branch, write.target)
            current = self._targets.get(write.target)
            policy = member.journal.policies(branch)[policy_id]
            if current and (current.worker, current.policy.prefix) == (worker, policy.prefix):
                policy = current.policy
            edits = write.edits
            if on_conflict is not None:
                draft = policy._replace(on_conflict=check_on_conflict(on_conflict))
                policy = member.journal.register_policy(branch, draft).result()
                edits = [edit._replace(expect=None) for edit in edits]
            submission = Submission(policy, Kind.ATOMIC, edits, edits[-1].author, write.message)
            stored = worker.accept(submission, retried=refused_id)
        return stored.result()

    def discard_refused(self, refused_id: int) -> None:
        """Its content leaves the state directory within a minute, or at `close`."""
        member = self._present()
        member.journal.discard_refused(refused_id).result()
        member.housekeeping.erasure.review()

    def close(self, *, flush: bool = True) -> int:
        """Flush for up to `shutdown_timeout`, then stop. Return how many edits are unpublished."""
        if (member := self._own_member).process != os.getpid():  # a child that never used it
            self._closed = True
            return 0
        with self._closing:
            if not self._closed:
                self._closed = True
                atexit.unregister(self.__exit__)
                try:
                    if flush:
                        self._flush_for_shutdown(member)
                finally:
                    member.stop(self._folders)
            return member.left_at_close

    def _present(self) -> Member:
        """A forked child has none of the threads. At its first call, it becomes a member itself."""
        if self._own_member.process != os.getpid():
            with _rejoining:
                if self._own_member.process != os.getpid():
                    self._rejoin()
        return self._own_member

    def _rejoin(self) -> None:
        """Folders and clones stay with the parent."""
        if self._closed:
            raise Closed("the service is closed")
        member = Member(self._settings, self._present)
        try:
            with member.registry.lock:
                self._targets = {it.name: it for it in self.targets if it.rejoin(member)}
        except BaseException:
            member.stop(list)
            raise
        _parents_members.append(self._own_member)
        self._own_member, self._closing = member, threading.RLock()

    def _flush_for_shutdown(self, member: Member) -> None:
        flushing = self._flushing(self._shutdown_timeout)._replace(
            give_up=True,
            reason=CloseReason.SHUTDOWN,
            after_scan=lambda: member.end_intake(self._folders()),
        )
        try:
            flushing.run()
        except BranchworkerError as error:
            logger.warning("At shutdown: {}", error)
        if member.journal.members.peers:
            member.registry.end_publications(min(self._shutdown_timeout, _LAST_PUSH))

    def _flushing(self, timeout: float | None) -> Flushing:
        return Flushing(self.workers, self._folders(), timeout)

    def _folders(self) -> list[Folder]:
        return [target.folder for target in self.targets if target.folder is not None]

    def _running(self, branch: int, name: str) -> Branch:
        member = self._open_member()
        worker = member.registry.revive(member.journal.branch(branch))
        if worker is None:
            raise InvalidInput(f"target {name} must be running for that")
        return worker

    def _since(self, name: str, former: bool) -> int:
        (record,) = self._present().inspector.records([name])
        return 0 if former else record.since

    def _open_member(self) -> Member:
        if self._closed:
            raise Closed("the service is closed")
        return self._present()

    def _check_is_free(self, name: str) -> None:
        self._open_member()
        if name in self._targets:
            raise InvalidInput(f"there is already a target named {name}")


def _forget_parents_lock() -> None:
    global _rejoining
    _rejoining = threading.RLock()


os.register_at_fork(after_in_child=_forget_parents_lock)


def _positive(number: float, what: str) -> float:
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 < number < math.inf:
        raise InvalidInput(f"{what} must be a number above zero, not {number!r}")
    return number
