"""One branch's accepted work, as publishers see it: load it, record attempts, settle it."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from branchworker.admission import GitError, WorkClass
from branchworker.events.edits import ABSENT, FROM_FOLDER, UNJUDGED, UNSEEN
from branchworker.events.errors import BranchworkerError
from branchworker.events.notices import Conflicted, KeptLocally, Published, Refused
from branchworker.events.outcomes import Commit
from branchworker.workers.clock import NEVER, Moment
from branchworker.workers.context import Context
from branchworker.workers.journal.attempts import Attempt, Verdict
from branchworker.workers.journal.catalog import BranchRecord
from branchworker.workers.journal.leases import Lease
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.journal.settlement import Confirmation, Settlement
from branchworker.workers.submissions import Submission

Screen = Callable[[Sequence[PendingWrite]], bool]
"""Voids the edits that a folder no longer wants sent, and returns whether there were any."""

BUSY = "busy"  # the kind of error of an attempt that was Postponed
_ATTACHING = 3.0  # seconds within which a restarted program attaches its folders again


class Postponed(BranchworkerError):
    """Nothing is wrong: the owner of a clone is at work in it."""


class Outage(NamedTuple):
    error: GitError
    until: float  # the retry deadline, before which nobody else asks the remote either


class Committing(NamedTuple):
    committer: str
    signing: tuple[tuple[str, str], ...] | None  # Git's settings for it, if they sign


class Backlog:
    def __init__(self, context: Context, record: BranchRecord, remote: str) -> None:
        self.context = context
        self.id = record.id
        self.remote = remote
        self.name = record.name
        self.remote_branch: str | None = None  # a clone may push it under another name
        self.confirmed_tip = record.tip
        self.confirmed_at = NEVER  # the remote was at that tip then, or later
        self.read_tip: str | None = None  # what a read saw, before the writes that now wait
        self.flushed = Flushed(0, None)  # during the present job, which may take that along
        self.outage: Outage | None = None
        self.retry_at = 0.0  # of the last attempt, if that failed
        # Of a folder's owner, if their settings apply. It takes whether to read them afresh.
        self.committing: Callable[[bool], Committing] | None = None
        self.unattached: Screen = lambda _: False  # for a folder that this member does not have
        self.inherited_through = context.journal.last_seq(self.id)  # accepted by an earlier run
        self.generation = record.generation
        self._screens: dict[str, Screen] = {}  # by target
        self._screen_added = threading.Condition()
        self._attached_by = time.monotonic() + _ATTACHING

    def add_screen(self, target: str, screen: Screen) -> None:
        with self._screen_added:
            self._screens[target] = screen
            self._screen_added.notify_all()

    def screen(self, writes: Sequence[PendingWrite]) -> bool:
        """An earlier run's new files wait a moment for their folder, whose rules may be new."""
        targets = {
            write.policy.target
            for write in writes
            if any(
                it.flags & UNJUDGED or (it.flags & FROM_FOLDER and it.base in (ABSENT, UNSEEN))
                for it in write.edits
            )
        }
        with self._screen_added:
            patience = self._attached_by - time.monotonic()
            self._screen_added.wait_for(lambda: targets <= self._screens.keys(), patience)
        return any(
            self._screens.get(target, self.unattached)(
                [it for it in writes if it.policy.target == target]
            )
            for target in targets
        )

    def follow(self, record: BranchRecord) -> None:
        """Another member may have published."""
        if record.tip != self.confirmed_tip:
            self.confirmed_at, self.confirmed_tip = NEVER, record.tip
        self.generation = record.generation

    def settle(
        self,
        lease: Lease,
        verdicts: Sequence[Verdict],
        tip: str | None,
        spent: Sequence[Attempt],
        *,
        as_of: Moment = NEVER,
        restarted: bool = False,
        pushed: bool = True,
        commits: Sequence[Commit] | None = None,
        theirs: Mapping[bytes, str] | None = None,
    ) -> Future[Settlement]:
        confirmation = Confirmation(
            verdicts=verdicts,
            tip=tip,
            spent=spent,
            committer=self.context.committer,
            at=self.context.clock.wall(),
            restarted=restarted,
            pushed=pushed,
            commits=commits,
            theirs=theirs or {},
        )
        return self.context.journal.settle(lease, confirmation, partial(self._announce, tip, as_of))

    def _announce(self, tip: str | None, as_of: Moment, settled: Settlement) -> None:
        self.confirmed_at, self.confirmed_tip, self.outage = as_of, tip, None
        send, origin = self.context.notifier.send, (self.remote, self.name)
        for target, conflict, commit in settled.conflicts:
            send(Conflicted(*origin, target, conflict, commit))
        for (target, reason), paths in settled.refusals.items():
            send(Refused(*origin, target, tuple(paths), reason))
        if settled.commits and tip is not None:
            there = (self.remote, self.remote_branch or self.name)
            is_own = os.path.dirname(self.remote) == str(self.context.journal.state_dir)
            notice = KeptLocally if is_own else Published
            send(notice(*there, tip, tuple(settled.commits), tuple(settled.latencies)))


class Flushed(NamedTuple):
    through: int
    stored: Future[None] | None


@dataclass(frozen=True, slots=True)
class Job:
    """Publish everything up to `through`, then call `finish` once, with the error if any."""

    lease: Lease
    through: int
    stored: Future[None] | None  # of the newest closed window
    failures: int
    work: WorkClass
    finish: Callable[[Exception | None, bool], None]  # and whether the remote was pushed to
    is_early: bool = False  # a flush has brought it ahead of the retry deadline
    only_resolves: bool = False  # find out what became of earlier pushes, and push nothing


class Publisher(Protocol):
    """Does a branch's Git work beside its actor. `publish` and `record` never block."""

    two_way: bool  # for the rules: it commits ahead of the push, and has work when nothing waits
    verb: str  # what it does, for messages

    def publish(self, job: Job) -> None: ...

    def record(self, through: int, stored: Future[None] | None) -> None:
        """Commit locally ahead of the push. Only asked of a two-way publisher."""

    def check(self, submission: Submission) -> None:
        """Raise if a caller may not submit this now."""

    def wait_until_idle(self) -> None:
        """Block until the work that outlasts its jobs, such as repacking, is done."""

    def close(self) -> None: ...
