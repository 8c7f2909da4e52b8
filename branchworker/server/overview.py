"""What the status page shows: every branch in one line, the worst first."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import get_args

from branchworker import admission
from branchworker.events.outcomes import SUSPENDED
from branchworker.events.text import counted
from branchworker.reports.shapes import State, TargetStatus
from branchworker.server.activity import Activity, Pushed, Sample
from branchworker.server.privacy import TenantView
from branchworker.server.roster import Roster, Tenant
from branchworker.server.schemas import OverviewQuery
from branchworker.service import Service

STATES: tuple[State, ...] = get_args(State)

_COMMITS_SHOWN = 10
_SHORTEST_REUSE = 0.5
_REUSE_PER_SECOND_SPENT = 20  # however many targets and viewers there are, 5% of a core at most


@dataclass(frozen=True, slots=True)
class BranchLine:
    remote: str
    branch: str
    targets: list[str]
    state: State
    why: str | None
    unpublished_edits: int
    unpublished_bytes: int
    unpublished_age: float | None
    last_push_at: float | None
    next_retry_at: float | None


@dataclass(frozen=True, slots=True)
class Overview:
    now: float
    states: dict[str, int]
    matching: int
    branches: list[BranchLine]
    commits: list[Pushed]
    dormant: dict[str, str]
    samples: list[Sample] | None
    admission: admission.Snapshot | None


class Overviews:
    """Its calls block."""

    def __init__(self, service: Service, tenants: Roster, activity: Activity) -> None:
        self._service = service
        self._tenants = tenants
        self._activity = activity
        self._lock = threading.Lock()
        self._lines: list[BranchLine] = []
        self._good_until = 0.0

    def branches(self) -> list[BranchLine]:
        """One reading serves every viewer and scraper for a moment."""
        with self._lock:
            if time.monotonic() >= self._good_until:
                started = time.thread_time()
                self._lines = _lines(self._service.status())
                reuse = (time.thread_time() - started) * _REUSE_PER_SECOND_SPENT
                self._good_until = time.monotonic() + max(reuse, _SHORTEST_REUSE)
            return self._lines

    def for_admin(self, query: OverviewQuery) -> Overview:
        return replace(
            _overview(self.branches(), list(self._activity.commits), query),
            dormant=dict(self._tenants.dormant),
            samples=list(self._activity.samples),
            admission=admission.snapshot(),
        )

    def for_tenant(self, tenant: Tenant, query: OverviewQuery) -> Overview:
        view = TenantView(tenant)
        lines = _lines(
            [view.status(it) for it in self._service.status([tenant.name], former=False)]
        )
        commits = [
            replace(it, remote="")
            for it in list(self._activity.commits)
            if (it.remote, it.branch) == tenant.origin and view.made(it.commit)
        ]
        return _overview(lines, commits, query)


def _overview(lines: list[BranchLine], commits: list[Pushed], query: OverviewQuery) -> Overview:
    search, counts = query.search.strip().casefold(), Counter(line.state for line in lines)
    matching = [
        line
        for line in lines
        if query.state in (None, line.state)
        and (not search or search in " ".join([line.branch, line.remote, *line.targets]).casefold())
    ]
    return Overview(
        now=time.time(),
        states={state: counts[state] for state in STATES},
        matching=len(matching),
        branches=matching[: query.limit],
        commits=commits[:_COMMITS_SHOWN],
        dormant={},
        samples=None,
        admission=None,
    )


def _lines(statuses: list[TargetStatus]) -> list[BranchLine]:
    branches: dict[tuple[str, str], list[TargetStatus]] = {}
    for status in statuses:
        branches.setdefault((status.remote, status.branch), []).append(status)
    lines = map(_line, branches.values())
    return sorted(lines, key=lambda it: (STATES.index(it.state), it.branch, it.remote))


def _line(targets: list[TargetStatus]) -> BranchLine:
    worst = min(targets, key=lambda it: STATES.index(it.state))
    ages = (it.unpublished_age for it in targets if it.unpublished_age is not None)
    return BranchLine(
        remote=worst.remote,
        branch=worst.branch,
        targets=[it.target for it in targets],
        state=worst.state,
        why=_why(worst),
        unpublished_edits=sum(it.unpublished_edits for it in targets),
        unpublished_bytes=sum(it.unpublished_bytes for it in targets),
        unpublished_age=max(ages, default=None),
        last_push_at=worst.last_push_at,
        next_retry_at=worst.next_retry_at,
    )


def _why(status: TargetStatus) -> str | None:
    if status.state == "healthy":
        return None
    if status.state in ("paused", "failing"):
        return status.last_error or "Its backlog is full"
    if waiting := [it for it in status.problems if it.startswith(SUSPENDED)]:
        return waiting[0]
    if status.suspended:
        return "Suspended; edits are accepted, and go out once it is resumed"
    if status.state == "suspended":
        return status.last_error
    if status.elsewhere:
        old = status.elsewhere[0]
        place = f"{old.branch} of {old.remote or 'its earlier remote'}"
        return (
            f"{counted(old.edits, 'edit')} of {status.target} still for {place}, to move or discard"
        )
    if status.problems:
        return status.problems[0]
    if status.refused:
        return f"{counted(status.refused, 'refused write')} of {status.target} to retry or discard"
    if status.conflicts:
        count, first = counted(len(status.conflicts), "conflict"), status.conflicts[0].copy
        return f"{count} of {status.target} to resolve, such as {first}"
    if not status.running:
        return "Left by an earlier run; add the target again to publish it"
    if status.window is not None:
        return f"Collecting the edits of {status.window.author or 'an unnamed author'}"
    return "Waiting for the cooldown, or pushing"
