"""A running target: what `Service.add_target` returns."""

import builtins
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar, Unpack

from branchworker.admission import WorkClass
from branchworker.events.durations import Duration, seconds
from branchworker.events.edits import checked_commit
from branchworker.events.errors import Closed, InvalidInput, Paused
from branchworker.events.outcomes import Outcome
from branchworker.events.paths import as_directory, parse_path, parse_place
from branchworker.flushing import Flushing
from branchworker.folders.folder import Folder
from branchworker.git_target import GitTarget
from branchworker.member import Member
from branchworker.reads.inquiry import Inquiry
from branchworker.reads.listing import TreeEntry
from branchworker.reads.past import Revision
from branchworker.reads.reader import Reader
from branchworker.reads.view import Freshness, Stale
from branchworker.settings import FolderKeywords, FolderOptions
from branchworker.updating import Change, update
from branchworker.workers.branch import Branch
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.receipts import Receipt
from branchworker.workers.submissions import Kind, Policy, Submission
from branchworker.writes import Writes

T = TypeVar("T")
Name = str | os.PathLike[str]


def join(member: Member, target: GitTarget) -> tuple[Branch, Policy]:
    assert isinstance(target.remote, Remote)
    return member.registry.join(target.remote, target.branch, target.parent_branch, target.policy())


class Target(Writes[Receipt]):
    """Safe to share between threads. Its calls return once the edits are durable.

    `aio` has its writes and reads for asyncio: `await target.aio.write(…)`.
    `worker`, `policy`, `reader`, `follow`, `rejoin`, `mark_removed` and `accept_async` are
    internal.
    """

    def __init__(
        self,
        member: Callable[[], Member],
        worker: Branch,
        policy: Policy,
        definition: GitTarget | None = None,
    ) -> None:
        super().__init__(policy, self._accept_blocking)
        self.aio = AsyncTarget(self, policy)
        self.name = policy.target
        self.policy = policy
        self.worker = worker
        self.folder: Folder | None = None
        self._member = member
        self._definition = definition  # a clone has none
        self._lock = threading.Lock()
        self._gone: str | None = None  # why it can no longer be used

    def __repr__(self) -> str:
        return f"<Target {self.name}: {self.worker.backlog.name} of {self.worker.backlog.remote}>"

    @property
    def cursor(self) -> str | None:
        """The last cursor that was stored with this target's edits, in this run or any before."""
        return next((it.cursor for it in self._member().journal.targets(self.name)), None)

    @property
    def reader(self) -> Reader:
        return self._member().inspector.reader

    def read(self, path: Name, *, max_age: Duration = 0, at: str | None = None) -> bytes | None:
        """The newest accepted edit of a file, or else the remote's. None if there is no file.

        If the branch's tip was last seen more than `max_age` ago, the remote is asked. Raises
        GitError if that fails. `at` is a commit of the branch.
        """
        freshness, place = self._freshness(max_age), parse_path(path, self.policy.prefix)
        branch, commit = self.worker.backlog.id, checked_commit(at)
        return self.reader.read(branch, place, freshness, lambda it: it.content(), commit)

    def list(
        self,
        directory: Name = "",
        *,
        recursive: bool = False,
        max_age: Duration = 0,
        at: str | None = None,
    ) -> builtins.list[TreeEntry]:
        """What `read` would find there, in Git's order. A directory that is absent has nothing."""
        freshness, prefix = self._freshness(max_age), self.policy.prefix
        place = as_directory(parse_place(directory, prefix))
        found = self.reader.listing(
            self.worker.backlog.id, place, freshness, at=checked_commit(at), recursive=recursive
        )
        return [it.within(prefix) for it in found]

    def history(
        self, path: Name = "", *, limit: int = 20, max_age: Duration = 0, at: str | None = None
    ) -> builtins.list[Revision]:
        """The published commits that changed it, newest first and through renames."""
        if isinstance(limit, bool) or not isinstance(limit, int) or not 0 < limit < 2**31:
            raise InvalidInput(f"limit must be a whole number above zero, not {limit!r}")
        freshness, prefix = self._freshness(max_age), self.policy.prefix
        place, commit = parse_place(path, prefix), checked_commit(at)
        branch = self.worker.backlog.id
        return self.reader.history(branch, prefix, place, freshness, at=commit, count=limit)

    def update(
        self,
        path: Name,
        function: Change,
        *,
        author: str | None = None,
        message: str | None = None,
        timeout: Duration | None = None,
    ) -> Outcome:
        """Give the file what `function` makes of it, again until no other change comes between."""
        patience = None if timeout is None else seconds(timeout, "timeout")
        return update(self, path, function, author=author, message=message, timeout=patience)

    def flush(self, timeout: Duration | None = None) -> None:
        """Like `Service.flush`, for this target's branch."""
        self._flushing(timeout).run()
        self.worker.backlog.context.notifier.drain()

    async def flush_async(self, timeout: Duration | None = None) -> None:
        await self._flushing(timeout).run_async()

    def suspend(self) -> None:
        """Keep accepting edits and stop publishing this target's branch, also after a restart."""
        self._check_is_open()
        self.worker.set_suspended(True)

    def resume(self) -> None:
        self._check_is_open()
        self.worker.set_suspended(False)

    def attach(self, folder: str | os.PathLike[str], **options: Unpack[FolderKeywords]) -> Folder:
        """Take in a folder or a single file at each flush. It is never written to."""
        checked = FolderOptions(**options)
        self._member()
        with self._lock:
            self._check_is_open()
            if self.folder is not None:
                raise InvalidInput(f"target {self.name} already has the folder {self.folder.path}")
            member = self._member()
            lane = member.registry.lane_of(self.worker.backlog.id)
            assert lane is not None, "a clone has its folder from the start"
            self.folder = member.folders.plain(folder, self.worker, lane, self.policy, checked)
            return self.folder

    def watch(self, folder: str | os.PathLike[str], **options: Unpack[FolderKeywords]) -> Folder:
        """Attach a folder, and take in its changes as they happen."""
        attached = self.attach(folder, **options)
        self.follow(attached)
        return attached

    def follow(self, attached: Folder) -> None:
        self._member().folders.follow(attached)

    def mark_removed(self) -> None:
        with self._lock:
            self._gone = "has been removed"
        if self.folder is not None:
            self.folder.stop()
            self.folder.join()

    def rejoin(self, member: Member) -> bool:
        """In a forked child. False if it stays with the parent."""
        self._lock, self.folder = threading.Lock(), None
        if self._definition is None:
            self._gone = "is a clone, which stays with the process that added it"
        else:
            self.worker, _ = join(member, self._definition)
        return self._gone is None

    def _freshness(self, max_age: Duration) -> Freshness:
        self._member()
        self._check_is_not_removed()
        return Freshness(self.reader.now(), seconds(max_age, "max_age"))

    def _flushing(self, timeout: Duration | None) -> Flushing:
        if self._member().context is not self.worker.backlog.context:  # it was the parent's
            self._check_is_not_removed()
        patience = None if timeout is None else seconds(timeout, "timeout")
        return Flushing([self.worker], [self.folder] if self.folder else [], patience)

    def _check_is_not_removed(self) -> None:
        if self._gone is not None:
            raise Closed(f"target {self.name} {self._gone}")

    def _check_is_open(self) -> None:
        self._member()
        self._check_is_not_removed()
        if self.worker.gate.is_closed:
            raise Closed("the service is closed")

    def _inquiry(self) -> Inquiry:
        return Inquiry(self.reader, self.worker.backlog.id, Freshness(self.reader.now()))

    def _begin(self, submission: Submission, inquiry: Inquiry) -> Future[Receipt]:
        """Ends with Stale if a precondition cannot be judged without the remote."""
        self.worker.publisher.check(submission)
        if submission.kind is Kind.SAVE and self.folder is not None:
            submission.author = submission.author or self.folder.author
            if submission.key is not None:
                submission.set_key(submission.key)  # its digest covers the author
        objection = None
        if any(edit.expect is not None for edit in submission.edits):
            objection = partial(inquiry.check, edits=submission.edits, prefix=self.policy.prefix)
        with self._lock:
            self._check_is_not_removed()
            return self.worker.accept(submission, objection=objection)

    def _accept_blocking(self, submission: Submission) -> Receipt:
        self._member()
        if submission.kind is Kind.SAVE and self.folder is not None:
            self.folder.scan()  # what was saved a moment ago belongs in this commit
        inquiry = self._inquiry()
        while True:
            try:
                return self._begin(submission, inquiry).result()
            except Stale as stale:
                inquiry.catch_up(stale)
            except Paused as refusal:
                return self._redelivery(submission, refusal)

    async def accept_async(self, submission: Submission) -> Receipt:
        import asyncio  # slow to load, and only its users need it

        self._member()
        if submission.kind is Kind.SAVE and self.folder is not None:
            await asyncio.wrap_future(self.folder.request_scan(WorkClass.INTERACTIVE))
        inquiry = self._inquiry()
        while True:
            try:
                return await asyncio.wrap_future(self._begin(submission, inquiry))
            except Stale as stale:
                await inquiry.catch_up_async(stale)
            except Paused as refusal:
                if submission.key is None:  # and so it needs no thread
                    raise
                return await asyncio.to_thread(self._redelivery, submission, refusal)

    def _redelivery(self, submission: Submission, refusal: Paused) -> Receipt:
        """What was accepted before a pause is still acknowledged when it is sent again."""
        context = self.worker.backlog.context
        if earlier := context.journal.find_duplicate(submission):
            return context.receipts.issue(*earlier, self.name)
        raise refusal


class AsyncTarget(Writes[Awaitable[Receipt]]):
    """A write holds no thread while it waits. Any other call takes one of the event loop's."""

    def __init__(self, target: Target, policy: Policy) -> None:
        super().__init__(policy, target.accept_async)
        self._target = target

    async def read(
        self, path: Name, *, max_age: Duration = 0, at: str | None = None
    ) -> bytes | None:
        return await _in_thread(partial(self._target.read, path, max_age=max_age, at=at))

    async def list(
        self,
        directory: Name = "",
        *,
        recursive: bool = False,
        max_age: Duration = 0,
        at: str | None = None,
    ) -> builtins.list[TreeEntry]:
        listing = partial(self._target.list, directory, recursive=recursive, max_age=max_age, at=at)
        return await _in_thread(listing)

    async def history(
        self, path: Name = "", *, limit: int = 20, max_age: Duration = 0, at: str | None = None
    ) -> builtins.list[Revision]:
        history = partial(self._target.history, path, limit=limit, max_age=max_age, at=at)
        return await _in_thread(history)

    async def update(
        self,
        path: Name,
        function: Change,
        *,
        author: str | None = None,
        message: str | None = None,
        timeout: Duration | None = None,
    ) -> Outcome:
        call = partial(self._target.update, author=author, message=message, timeout=timeout)
        return await _in_thread(partial(call, path, function))


def _in_thread(call: Callable[[], T]) -> Awaitable[T]:
    import asyncio

    return asyncio.to_thread(call)
