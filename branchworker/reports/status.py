"""A target's status, from the journal and from what only a running worker knows."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from branchworker.admission import Failure
from branchworker.events.outcomes import SUSPENDED
from branchworker.events.text import to_text
from branchworker.reports.shapes import Elsewhere, OpenWindow, State, TargetStatus
from branchworker.workers.backlog import BUSY
from branchworker.workers.branch import Branch
from branchworker.workers.journal.catalog import BranchRecord, TargetRecord, Unpublished
from branchworker.workers.journal.queries import Queries
from branchworker.workers.tracker import STALL_AFTER

_MOST_PATHS = 100


@dataclass(frozen=True, slots=True)
class Statuses:
    snapshot: Queries
    worker: Callable[[int], Branch | None]
    runs_elsewhere: Callable[[BranchRecord, str], bool]  # a target there, in another process
    now: float

    def of(self, record: TargetRecord, since: int) -> TargetStatus:
        snapshot, name = self.snapshot, record.policy.target
        branch, worker = snapshot.branch(record.branch), self.worker(record.branch)
        health = worker.health if worker else branch.health  # a full disk keeps it from the journal
        folder = None if record.folder is None else snapshot.folder(record.folder)
        problems = folder.problems if folder else []
        work = snapshot.unpublished(branch, name, since)
        awaited = snapshot.branches_awaited_by(name, since)
        others = [snapshot.branch(it) for it in awaited if it != branch.id]
        left = [snapshot.unpublished(it, name, since) for it in others]
        elsewhere = [self._elsewhere(*it, name, since) for it in zip(others, left, strict=True)]
        oldest = min((it.oldest for it in (work, *left) if it.oldest is not None), default=None)
        refused = snapshot.refused_count(name)
        is_busy = health.error_kind == BUSY
        is_outraced = health.error_kind == Failure.MOVED.value
        is_running = self._is_running(branch, name)
        waits_for_git = is_running and any(it.startswith(SUSPENDED) for it in problems)
        suspended = branch.suspended or waits_for_git
        state: State = (
            "paused" if (worker.gate.is_paused(name) if worker else health.paused)
            else "failing" if health.failures and not (is_busy or is_outraced)
            else "suspended" if suspended or is_busy
            else "held" if problems or refused or any(it.error for it in elsewhere)
            else "waiting" if oldest is not None or is_outraced
            else "healthy"
        )  # fmt: skip
        return TargetStatus(
            target=name,
            remote=branch.settings["url"],
            branch=branch.settings.get("branch", branch.name),
            path=to_text(record.policy.prefix).removesuffix("/"),
            folder=os.fsdecode(folder.root) if folder else None,
            state=state,
            running=is_running,
            window=(
                None
                if work.window_opened is None
                else OpenWindow(work.window_author or None, work.window_edits, work.window_opened)
            ),
            unpublished_edits=sum(it.edits for it in (work, *left)),
            unpublished_bytes=sum(it.size for it in (work, *left)),
            unpublished_age=None if oldest is None else max(self.now - oldest, 0),
            head=branch.tip,
            last_push_at=branch.pushed_at,
            last_error=health.error,
            error_kind=health.error_kind,
            failures=health.failures,
            next_retry_at=health.retry_at,
            stalled=(health.failures >= STALL_AFTER and not is_busy)
            or any(" has stalled: " in it for it in problems),
            refused=refused,
            problems=problems,
            cursor=record.cursor,
            suspended=suspended,
            elsewhere=elsewhere,
        )

    def _elsewhere(
        self, branch: BranchRecord, work: Unpublished, name: str, since: int
    ) -> Elsewhere:
        paths = sorted(self.snapshot.unpublished_paths(branch.id, name, since))[:_MOST_PATHS]
        error = (
            "that branch is suspended" if branch.suspended
            else branch.health.error if self._is_running(branch, name)
            else "nothing is publishing to that branch"
        )  # fmt: skip
        url = branch.settings["url"]
        return Elsewhere(url, branch.name, work.edits, list(map(to_text, paths)), error)

    def _is_running(self, branch: BranchRecord, name: str) -> bool:
        return self.worker(branch.id) is not None or self.runs_elsewhere(branch, name)
