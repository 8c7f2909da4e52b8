"""`status --fresh` for folders that nothing watches: a rehearsal finds what has changed since."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from branchworker.cli.dry_run import rehearsal
from branchworker.clones.push_urls import LAGGING_COPY
from branchworker.events.errors import BranchworkerError
from branchworker.events.outcomes import SUSPENDED
from branchworker.folders.noted_options import noted_selection
from branchworker.git_target import GitTarget
from branchworker.registry import stored_remote
from branchworker.service import Service
from branchworker.target import Target
from branchworker.workers.backlog import BUSY
from branchworker.workers.publishing.remote import Remote

_UNTROUBLED = ("healthy", "waiting")


def add_changes(state_dir: Path, reports: list[dict[str, Any]]) -> None:
    """Each folder's report also gets `changed`: the files that a `sync` would publish."""
    if not (with_folder := [report for report in reports if report["folder"]]):
        return
    with rehearsal(state_dir) as service:
        for report in with_folder:
            try:
                _look(service, state_dir, report)
            except BranchworkerError as error:
                report["error"] = str(error)
                if report["state"] in _UNTROUBLED:
                    report["state"] = "held"


def _look(service: Service, state_dir: Path, report: dict[str, Any]) -> None:
    target = _reopened(service, state_dir, report)
    assert target.folder is not None
    said: list[str] = []
    with service.signals.attention.connected_to(lambda notice: said.append(str(notice))):
        target.folder.scan()
        service.context.notifier.drain()
    (status,), (diff,) = service.status([target.name]), service.diff([target.name], patches=False)
    changed = [file.path for file in diff.files]
    problems = [it.replace(str(service.state_dir), str(state_dir)) for it in status.problems]
    if moved := (status.remote, status.branch) != (report["remote"], report["branch"]):
        problems.append(
            f"The last run used {report['branch']} of {report['remote']}; Git's settings or the"
            " checked-out branch have changed since"
        )
        (there,) = service.status([target.name], fresh=True)
        report.update(remote=there.remote, branch=there.branch, last_push_at=None, head=None)
        report.update(remote_head=there.remote_head, error=there.error, behind=there.behind)
    else:  # only a push finds these out, and the rehearsal makes none
        problems += [it for it in report["problems"] if LAGGING_COPY in it and it not in problems]
    if status.unpublished_edits > report["unpublished_edits"]:
        report["unpublished_age"] = max(report["unpublished_age"] or 0, _age(target, changed))
    report.update(
        changed=[{"path": file.path, "change": file.change} for file in diff.files],
        problems=problems,
        notes=[it for it in said if it not in status.problems],
        unpublished_edits=status.unpublished_edits,
        unpublished_bytes=status.unpublished_bytes,
    )
    if report["error_kind"] == BUSY and not report["suspended"]:  # the scan has said if it lasts
        report.update(
            state="held", last_error=None, error_kind=None, next_retry_at=None, failures=0
        )
    if report["state"] in (*_UNTROUBLED, "held"):
        state = status.state
        # The rehearsal has not asked the remote, where a conflict may have been ended.
        if state == "held" and status.conflicts and not report["conflicts"]:
            state = "held" if problems or status.refused else "healthy"
        if state in _UNTROUBLED and any(LAGGING_COPY in it for it in problems):
            state = "held"
        if any(it.startswith(SUSPENDED) for it in problems):
            state, report["suspended"] = "suspended", True
        has_work = changed or moved or report["behind"]
        report["state"] = "waiting" if state == "healthy" and has_work else state


def _reopened(service: Service, state_dir: Path, report: dict[str, Any]) -> Target:
    name, folder = report["target"], report["folder"]
    with service.context.journal.snapshot() as snapshot:
        (record,) = snapshot.targets(name)
        branch = snapshot.branch(record.branch)
    assert record.folder is not None
    selection = noted_selection(state_dir, record.folder)
    if branch.is_clone:
        chosen = branch.settings.get("chosen_remote")
        return service.add_clone(folder, name=name, watch=False, remote=chosen, **selection)
    remote, parent = stored_remote(branch) or Remote(report["remote"]), branch.settings["parent"]
    target = service.add_target(
        GitTarget(name, remote, branch.name, report["path"], parent_branch=parent)
    )
    target.attach(folder, **selection)
    return target


def _age(target: Target, changed: list[str]) -> float:
    """Of the oldest change, as far as the files tell."""
    assert target.folder is not None
    times = [now := time.time()]
    for path in map(os.fsencode, changed):
        with suppress(OSError):
            relative = os.fsdecode(path.removeprefix(target.policy.prefix))
            times.append((target.folder.root / relative).lstat().st_ctime)
    return now - min(times)
