"""A running target: what `Service.add_target` returns."""

import os
import threading
import time
from collections.abc import Awaitable, Sequence
from concurrent.futures import Future
from typing import Literal

from branchworker.admission import WorkClass
from branchworker.events.durations import Duration, seconds
from branchworker.events.errors import Closed, InvalidInput
from branchworker.events.paths import parse_path
from branchworker.flushing import Flushing
from branchworker.folders.folder import Folder
from branchworker.folders.setup import FolderOptions, FolderSetup
from branchworker.intake import Intake
from branchworker.reports.inspector import Inspector
from branchworker.workers.branch import Branch
from branchworker.workers.journal import catalog
from branchworker.workers.journal.receipts import Receipt
from branchworker.workers.submissions import Kind, Policy, Submission


class Target(Intake[Receipt]):
    """Safe to share between threads. Its calls return once the edits are durable.

    `aio` has the same calls for asyncio, where they hold no thread: `await target.aio.write(…)`.
    `worker`, `policy`, `follow` and `mark_removed` are for branchworker's own use, and may change.
    """

    def __init__(
        self, policy: Policy, worker: Branch, folders: FolderSetup, inspector: Inspector
    ) -> None:
        super().__init__(policy, self._accept_blocking)
        self.aio: Intake[Awaitable[Receipt]] = Intake(policy, self._accept_async)
        self.name = policy.target
        self.policy = policy
        self.worker = worker
        self.folder: Folder | None = None
        self._journal = worker.backlog.context.journal
        self._folders = folders
        self._inspector = inspector
        self._lock = threading.Lock()
        self._removed = False

    def __repr__(self) -> str:
        return f"<Target {self.name}: {self.worker.backlog.name} of {self.worker.backlog.remote}>"

    @property
    def cursor(self) -> str | None:
        """The last cursor that was stored with this target's edits, in this run or any before."""
        with self._journal.read() as db:
            return next((record.cursor for record in catalog.targets(db, self.name)), None)

    def read(self, path: str | os.PathLike[str], *, asked_at: float | None = None) -> bytes | None:
        """The newest accepted edit of a file, or else the remote's. None if there is no file.

        Reads share any fetch that began after `asked_at`, a `time.monotonic()`; by default, now.
        """
        return self._inspector.read(
            self.worker.backlog.id,
            parse_path(path, self.policy.prefix),
            time.monotonic() if asked_at is None else asked_at,
        )

    def flush(self, timeout: Duration | None = None) -> None:
        """Like `Service.flush`, for this target's branch."""
        self._flushing(timeout).run()
        self.worker.backlog.context.notifier.drain()

    async def flush_async(self, timeout: Duration | None = None) -> None:
        await self._flushing(timeout).run_async()

    def attach(
        self,
        folder: str | os.PathLike[str],
        *,
        author: str | None = None,
        exclude: Sequence[str] = (),
        author_from: Literal["owner"] | None = None,
        allow: Sequence[str] = (),
        tracked_only: bool | None = None,
    ) -> Folder:
        """Take in a folder or a single file at each flush. It is never written to."""
        options = FolderOptions.checked(author, exclude, author_from, allow, tracked_only)
        with self._lock:
            if self.folder is not None:
                raise InvalidInput(f"target {self.name} already has the folder {self.folder.path}")
            self.folder = self._folders.plain(folder, self.worker, self.policy, options)
            return self.folder

    def watch(
        self,
        folder: str | os.PathLike[str],
        *,
        author: str | None = None,
        exclude: Sequence[str] = (),
        author_from: Literal["owner"] | None = None,
        allow: Sequence[str] = (),
        tracked_only: bool | None = None,
    ) -> Folder:
        """Attach a folder, and take in its changes as they happen."""
        attached = self.attach(
            folder,
            author=author,
            exclude=exclude,
            author_from=author_from,
            allow=allow,
            tracked_only=tracked_only,
        )
        self.follow(attached)
        return attached

    def follow(self, attached: Folder) -> None:
        self._folders.follow(attached)

    def mark_removed(self) -> None:
        with self._lock:
            self._removed = True
        if self.folder is not None:
            self.folder.stop()
            self.folder.join()

    def _flushing(self, timeout: Duration | None) -> Flushing:
        self._journal.check_process()
        patience = None if timeout is None else seconds(timeout, "timeout")
        return Flushing([self.worker], [self.folder] if self.folder else [], patience)

    def _begin(self, submission: Submission) -> Future[Receipt]:
        if self.worker.publisher.two_way and submission.kind is not Kind.SAVE:
            raise InvalidInput(f"target {self.name} is a clone; edit its files instead")
        if submission.kind is Kind.SAVE and self.folder is not None:
            submission.author = submission.author or self.folder.author
        with self._lock:
            if self._removed:
                raise Closed(f"target {self.name} has been removed")
            return self.worker.accept(submission)

    def _accept_blocking(self, submission: Submission) -> Receipt:
        self._journal.check_process()
        if submission.kind is Kind.SAVE and self.folder is not None:
            self.folder.scan()  # what was saved a moment ago belongs in this commit
        return self._begin(submission).result()

    async def _accept_async(self, submission: Submission) -> Receipt:
        import asyncio  # slow to load, and only its users need it

        self._journal.check_process()
        if submission.kind is Kind.SAVE and self.folder is not None:
            await asyncio.wrap_future(self.folder.request_scan(WorkClass.INTERACTIVE))
        return await asyncio.wrap_future(self._begin(submission))
