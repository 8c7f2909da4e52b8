"""Puts together the parts that make a folder a source of edits."""

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from branchworker.admission import WorkClass
from branchworker.events.errors import InvalidInput
from branchworker.events.paths import MAX_PATH_BYTES
from branchworker.folders.baselines import Baseline, StoredBaseline
from branchworker.folders.branch_files import BranchFiles
from branchworker.folders.claims import Claim
from branchworker.folders.comparison import Source
from branchworker.folders.folder import Folder
from branchworker.folders.identities import UsersSettings, users_identity
from branchworker.folders.ignored_later import retract
from branchworker.folders.ignores import Ignores
from branchworker.folders.layout import Layout, existing, layout_of
from branchworker.folders.noted_options import note_selection, noted_selection
from branchworker.folders.scan_scheduler import Scheduler
from branchworker.folders.scanner import Scanner
from branchworker.folders.unjudged import take_back
from branchworker.locations import state_home
from branchworker.settings import FolderOptions
from branchworker.workers.backlog import Backlog
from branchworker.workers.branch import Branch
from branchworker.workers.context import Context
from branchworker.workers.journal.baseline import FolderRecord
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.locks import FileLock
from branchworker.workers.publishing.lane import Lane
from branchworker.workers.publishing.lfs import lfs_storage
from branchworker.workers.repository import Repository, create_bare, is_true
from branchworker.workers.submissions import Policy

if TYPE_CHECKING:
    from branchworker.folders.observer import SharedObserver


class FolderSetup:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._state_dir = context.journal.state_dir
        self.scheduler = Scheduler(context.system_clock)
        self._lock = threading.Lock()
        self._observer: SharedObserver | None = None

    def plain(
        self,
        folder: str | os.PathLike[str],
        worker: Branch,
        lane: Lane,
        policy: Policy,
        options: FolderOptions,
    ) -> Folder:
        layout = self.layout(existing(folder), lane.remote.local_files)
        source = self._plain_source(layout, worker.backlog, policy, options)
        backlog, journal = worker.backlog, self._context.journal
        route = layout.watched, lane.remote.endpoint.canonical, backlog.name, policy.prefix
        with ExitStack() as undo:
            claim = undo.enter_context(self.claim(layout.watched, *route))
            if not self._context.withholding.is_set():
                claim.take_for_user(route)
            record = self.register(layout, backlog.id, policy)
            take_back(backlog, policy, record.id, source, journal.edits_after(backlog.id, 0))
            stored = StoredBaseline(
                journal, record.id, BranchFiles(journal, worker, lane, policy.prefix)
            )
            started = self.start(source, stored, record, worker, policy, claim, options)
            undo.pop_all()

        def screen(writes: Sequence[PendingWrite]) -> bool:
            if started.has_ended:  # another member may have it now, with other options
                return self._retract_as_noted(backlog, writes)
            return self._retract(source, record.id, backlog, writes)

        backlog.add_screen(policy.target, screen)
        return started

    def serve(self, backlog: Backlog) -> None:
        """Whichever member publishes a folder's edits needs its owner's settings and its rules."""
        origin = _origin(backlog.remote)
        backlog.committing = UsersSettings(
            lambda: Repository(self._scratch().git_dir, self._context.stopping, config=origin)
        ).committing
        backlog.unattached = partial(self._retract_as_noted, backlog)

    def _retract_as_noted(self, backlog: Backlog, writes: Sequence[PendingWrite]) -> bool:
        policy, journal = writes[0].policy, self._context.journal
        if (folder := self._sender_of(backlog.id, writes)) is None:
            return False
        if (record := journal.folder(folder)).home != journal.members.home:
            return self._retract(None, folder, backlog, writes)
        try:
            layout = self.layout(existing(os.fsdecode(record.root)), ())
        except InvalidInput:  # it is gone, and its rules with it
            return self._retract(None, folder, backlog, writes)
        options = FolderOptions(**noted_selection(self._state_dir, folder))
        source = self._plain_source(layout, backlog, policy, options)
        return self._retract(source, folder, backlog, writes)

    def _retract(
        self, source: Source | None, folder: int, backlog: Backlog, writes: Sequence[PendingWrite]
    ) -> bool:
        edits = [edit for write in writes for edit in write.edits]
        had_secrets = take_back(backlog, writes[0].policy, folder, source, edits)
        had_ignored = source is not None and retract(self._context, source, folder, backlog, writes)
        return had_secrets or had_ignored

    def _sender_of(self, branch: int, writes: Sequence[PendingWrite]) -> int | None:
        """Their target's folder, or if that target is gone, the newest that has sent such files."""
        policy = writes[0].policy
        paths = {it.path.removeprefix(policy.prefix) for write in writes for it in write.edits}
        with self._context.journal.snapshot() as snapshot:
            for it in snapshot.targets(policy.target):
                if it.folder and (it.branch, it.policy.prefix) == (branch, policy.prefix):
                    return it.folder
            folders = snapshot.folders_of(branch, policy.prefix)
            senders = (it for it in folders if any(snapshot.baseline_at(it, p) for p in paths))
            return max(senders, default=None)

    def _plain_source(
        self, layout: Layout, backlog: Backlog, policy: Policy, options: FolderOptions
    ) -> Source:
        repository = Repository(
            self._scratch().git_dir,
            self._context.stopping,
            work_tree=layout.root,
            config=_origin(backlog.remote) | {"lfs.storage": str(lfs_storage(self._state_dir))},
        )
        return self.source(layout, repository, policy.prefix, options, in_clone=False)

    def claim(self, watched: Path, *key: object) -> Claim:
        """Among the members of this state directory."""
        (self._state_dir / "claims").mkdir(mode=0o700, exist_ok=True)
        claim = Claim(watched)
        claim.take(self._state_dir / "claims", key)
        return claim

    def layout(self, watched: Path, private: Sequence[Path], root: Path | None = None) -> Layout:
        return layout_of(watched, [self._state_dir, state_home(), *private], root=root)

    def source(
        self,
        layout: Layout,
        repository: Repository,
        prefix: bytes,
        options: FolderOptions,
        *,
        in_clone: bool,
    ) -> Source:
        ignores = Ignores(
            repository,
            self._scratch(),
            layout.patterns_base,
            exclude=options.exclude,
            allow=options.allow,
        )
        settings = repository.settings(WorkClass.LIFECYCLE)
        author = options.author or users_identity(settings)
        if (tracked_only := options.tracked_only) is None:
            # A plain folder has no `git add`, so there this default would let nothing out.
            tracked_only = in_clone and not is_true(
                settings.get("status.showuntrackedfiles", "all")
            )
        return Source(
            layout,
            repository,
            ignores,
            prefix,
            author,
            options.author_from == "owner",
            in_clone,
            tracked_only,
            self._context.journal.longest_name or MAX_PATH_BYTES,
        )

    def register(self, layout: Layout, branch: int, policy: Policy) -> FolderRecord:
        root, journal = os.fsencode(layout.watched), self._context.journal
        return journal.register_folder(root, branch, policy.prefix, policy.target).result()

    def start(
        self,
        source: Source,
        base: Baseline,
        record: FolderRecord,
        worker: Branch,
        policy: Policy,
        claim: Claim,
        options: FolderOptions,
    ) -> Folder:
        note_selection(self._state_dir, record.id, options)  # only whoever has the claim may
        scanner = Scanner(source, base, record, worker, policy)
        return Folder(scanner, self.scheduler, self._context.clock, policy.max_window, claim)

    def follow(self, folder: Folder) -> None:
        from branchworker.folders.observer import SharedObserver  # only watching needs watchdog

        with self._lock:
            if self._observer is None:
                self._observer = SharedObserver()
                self.scheduler.start_heartbeat()
        folder.follow(self._observer)

    def close(self) -> None:
        self.scheduler.close()
        if self._observer is not None:
            self._observer.stop()

    def _scratch(self) -> Repository:
        """An empty repository, since Git evaluates ignores and attributes only inside one."""
        git_dir = self._state_dir / "folders.git"
        with self._lock, FileLock(self._state_dir, os.O_RDONLY) as creating:
            if creating.take() and not git_dir.is_dir():
                create_bare(git_dir, self._context.stopping)
        return Repository(git_dir, self._context.stopping)


def _origin(remote: str) -> dict[str, str]:
    """As in a clone, `includeIf "hasconfig:remote.*.url:…"` may choose the identity."""
    return {"remote.origin.url": remote}
