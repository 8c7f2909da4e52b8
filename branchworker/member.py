"""One process's running parts of a service: where they are wired, and shut down in order."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from branchworker.admission import Cancellation, SshConnections
from branchworker.events.errors import Unavailable
from branchworker.events.signals import Signals
from branchworker.folders.folder import Folder
from branchworker.folders.setup import FolderSetup
from branchworker.housekeeping import Housekeeping
from branchworker.registry import Registry
from branchworker.reports.inspector import Inspector
from branchworker.withdrawal import Withdrawals
from branchworker.workers.clock import Clock, SystemClock
from branchworker.workers.context import Context
from branchworker.workers.journal.interface import Journal
from branchworker.workers.notifier import Notifier
from branchworker.workers.receipts import Receipts
from branchworker.workers.rules import Limits


@dataclass(frozen=True, slots=True)
class MemberSettings:
    """What a service was made with. A forked child's member starts from the same."""

    state_dir: Path
    limits: Limits
    committer: str
    resume: bool
    clock: Clock | None
    signals: Signals
    database: str | None = field(repr=False)


class Member:
    def __init__(self, settings: MemberSettings, present: Callable[[], "Member"]) -> None:
        """`present` gives this member, or in a forked child, that one's."""
        self.process = os.getpid()
        self.journal = journal = Journal(settings.state_dir, settings.database)
        system_clock = SystemClock()
        self.context = context = Context(
            journal=journal,
            receipts=Receipts(journal, lambda: present().context.receipts),
            clock=settings.clock or system_clock,
            system_clock=system_clock,
            notifier=Notifier(settings.signals, journal),
            limits=settings.limits,
            committer=settings.committer,
            stopping=Cancellation(),
        )
        self._ssh_connections = SshConnections(context.stopping)
        self.folders = FolderSetup(context)
        self.registry = Registry(context, self.folders.serve, resumes=settings.resume)
        self.inspector = Inspector(journal, self.registry)
        self.housekeeping = Housekeeping(context, self.registry.retire_idle)
        self.withdrawals = Withdrawals(self.registry, self.inspector.reader)
        self._last_receipt: int | None = None  # when intake ended
        self.left_at_close = 0
        self.abandoned_at_close = 0  # of those, on branches that no other member has
        try:
            journal.follow(self.registry)
            self.housekeeping.erasure.finish()
            self.registry.resume()
            self.housekeeping.start()
        except BaseException:
            self.stop(list)
            raise

    def end_intake(self, folders: list[Folder]) -> None:
        """Once this returns, every edit that was or will be acknowledged is in the journal."""
        for folder in folders:
            folder.stop()
        for worker in self.registry.workers:
            worker.intake.close()
        self.journal.catch_up()
        if self._last_receipt is None and self.journal.members.peers:
            with suppress(Unavailable):
                self._last_receipt = self.journal.newest_receipt()

    def stop(self, folders: Callable[[], list[Folder]]) -> None:
        context = self.context
        with ExitStack() as last_to_first:
            last_to_first.callback(self._ssh_connections.close)
            last_to_first.callback(context.system_clock.close)
            last_to_first.callback(context.notifier.close)
            last_to_first.callback(context.receipts.close)
            last_to_first.callback(self.journal.close)
            last_to_first.callback(self.housekeeping.erasure.finish)
            last_to_first.callback(self._count_what_is_left)
            last_to_first.callback(self.registry.stop)
            last_to_first.callback(self.folders.close)
            last_to_first.callback(self._end_folders, folders)
            last_to_first.callback(self.housekeeping.stop)
            last_to_first.callback(context.stopping.cancel)
            self.end_intake(folders())

    def _end_folders(self, folders: Callable[[], list[Folder]]) -> None:
        with self.registry.lock:  # whose holder may have been adding a target
            self.end_intake(folders())
            for folder in folders():
                folder.join()

    def _count_what_is_left(self) -> None:
        """What other members have accepted since, or publish alone, is theirs to tell of."""
        self.journal.catch_up()
        try:
            with self.journal.snapshot() as snapshot:
                left = snapshot.unpublished_edits(self._last_receipt)
                ours = {it for it in left if not self.registry.is_left_to_peer(snapshot.branch(it))}
                self.left_at_close = sum(left[branch] for branch in ours)
                is_live = self.journal.members.is_live_peer
                for target in snapshot.targets() if ours else ():
                    if any(map(is_live, snapshot.users_of(target.policy.target))):
                        ours.discard(target.branch)
                self.abandoned_at_close = sum(left[branch] for branch in ours)
        except Unavailable:  # it closes all the same, and knows of one for each branch at least
            self.left_at_close = sum(it.gate.has_backlog for it in self.registry.workers)
            self.abandoned_at_close = self.left_at_close
