"""A target's status, from the journal alone."""

import os
from sqlite3 import Connection

from branchworker.events.text import to_text
from branchworker.reports.shapes import OpenWindow, TargetStatus
from branchworker.workers.journal import baseline, catalog
from branchworker.workers.journal.catalog import TargetRecord
from branchworker.workers.tracker import STALL_AFTER


def status_of(db: Connection, record: TargetRecord, *, running: bool, now: float) -> TargetStatus:
    name = record.policy.target
    branch = catalog.branch(db, record.branch)
    health = branch.health
    folder = None if record.folder is None else baseline.folder(db, record.folder)
    problems = folder.problems if folder else []
    work = catalog.unpublished(db, branch, name)
    refused = catalog.refused_count(db, record.branch, name)
    return TargetStatus(
        target=name,
        remote=branch.settings["url"],
        branch=branch.settings.get("branch", branch.name),
        path=to_text(record.policy.prefix).removesuffix("/"),
        folder=os.fsdecode(folder.root) if folder else None,
        state=(
            "paused" if health.paused
            else "failing" if health.failures
            else "held" if problems or refused
            else "waiting" if work.oldest is not None
            else "healthy"
        ),
        running=running,
        window=(
            None if work.window_opened is None
            else OpenWindow(work.window_author or None, work.window_edits, work.window_opened)
        ),
        unpublished_edits=work.edits,
        unpublished_bytes=work.size,
        unpublished_age=None if work.oldest is None else max(now - work.oldest, 0),
        head=branch.tip,
        last_push_at=branch.pushed_at,
        last_error=health.error,
        error_kind=health.error_kind,
        failures=health.failures,
        next_retry_at=health.retry_at,
        stalled=health.failures >= STALL_AFTER or any(" has stalled: " in it for it in problems),
        refused=refused,
        problems=problems,
        cursor=record.cursor,
    )  # fmt: skip
