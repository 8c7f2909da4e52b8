"""What a target's own token is shown.

Git's messages can quote the remote's URL and a neighbour's paths, and a shared branch's head
tells of a neighbour's work, so a tenant gets the kind of a failure but not its words.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

from branchworker.admission import GitError
from branchworker.events.errors import NotPublished, Paused, StateError, Unavailable
from branchworker.events.notices import (
    Attention,
    Conflicted,
    Failed,
    IntakePaused,
    IntakeResumed,
    Notice,
    Progress,
    Published,
    Refused,
    WindowClosed,
)
from branchworker.events.outcomes import Commit, Conflict, Outcome, RefusedWrite
from branchworker.events.text import to_text
from branchworker.reports.shapes import ConflictCopy, TargetDiff, TargetLog, TargetStatus
from branchworker.server.roster import Tenant
from branchworker.server.schemas import fields_of
from branchworker.server.verdicts import Masking
from branchworker.withdrawal import InDoubt
from branchworker.workers.mail import Suspended
from branchworker.workers.receipts import Receipt

_A_VERDICT = "the remote refused"
_ASK = "; the admin can see the details"
_UNREADABLE = f"the repository could not be read{_ASK}"
_FOLDER_TROUBLE = f"the target's folder needs attention{_ASK}"
_FAILURES = {
    "authentication": "the remote did not accept the service's credential",
    "network": "the remote is unavailable",
    "timeout": "the remote timed out",
    "moved": "the branch keeps moving",
    "refused": "the remote refused the push",
}


def error_text(error: Exception, *, is_write: bool) -> str:
    if isinstance(error, Paused):
        return (
            "the branch is failing or suspended, and takes no more until its backlog is published"
        )
    if isinstance(error, InDoubt):
        return f"a push may have landed, so nothing was changed; try again, or force it{_ASK}"
    if isinstance(error.__cause__, Suspended):
        return "the branch is suspended, so nothing is published until it is resumed"
    if isinstance(error, NotPublished):
        return f"not everything is published yet{_ASK}"
    if isinstance(error, GitError):
        return _failure(error.kind)
    if isinstance(error, Unavailable):
        key = ", with the same Idempotency-Key if it has one" if is_write else ""
        return f"the service cannot reach its storage; send this again{key}"
    if isinstance(error, StateError):
        return f"the service cannot use its storage{_ASK}"
    return str(error)


def _failure(kind: str | None) -> str:
    return _FAILURES.get(kind or "", "the branch cannot be published") + _ASK


class TenantView:
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._prefix = to_text(tenant.target.policy.prefix)
        self._reasons: dict[str, str] = {}  # thousands of writes may share one

    def status(self, status: TargetStatus) -> TargetStatus:
        """Blocks."""
        if status.refused:
            status = replace(status, refused=len(self.refused()))
            stuck = any(it.error for it in status.elsewhere)
            if status.state == "held" and not (
                status.refused or status.problems or stuck or status.conflicts
            ):
                status.state = "healthy" if status.unpublished_age is None else "waiting"
        if self._prefix:  # a target at the root has its branch to itself
            status = replace(status, head=None, remote_head=None, last_push_at=None)
        return replace(
            status,
            remote="",
            folder=None,
            last_error=status.last_error and _failure(status.error_kind),
            problems=[_FOLDER_TROUBLE] if status.problems else [],
            error=status.error and _UNREADABLE,
            elsewhere=[
                replace(it, remote="", error=it.error and _failure(None)) for it in status.elsewhere
            ],
        )

    def log(self, log: TargetLog) -> TargetLog:
        return replace(log, error=log.error and _UNREADABLE)

    def diff(self, diff: TargetDiff) -> TargetDiff:
        files = [file for file in diff.files if self.owns(file.path)]
        return replace(
            diff,
            files=files,
            older=list(filter(self.owns, diff.older)),
            error=diff.error and _UNREADABLE,
        )

    def conflicts(self, found: list[ConflictCopy]) -> list[ConflictCopy]:
        """The subject of somebody else's commit may name a neighbour's files."""

        def own(commit: Commit | None) -> Commit | None:
            return commit if commit and self.made(commit) else None

        return [
            replace(it, path_from=own(it.path_from), copy_from=own(it.copy_from))
            for it in found
            if self.owns(it.path) and self.owns(it.copy)
        ]

    def outcome(self, outcome: Outcome) -> Outcome:
        conflicts = tuple(filter(self._owns_conflict, outcome.conflicts))
        reason = outcome.reason and self._reason(outcome.reason)
        return replace(outcome, conflicts=conflicts, reason=reason)

    def refused(self) -> list[RefusedWrite]:
        """Blocks. What a former target of the same name left elsewhere is the admin's."""
        name, backlog = self._tenant.name, self._tenant.target.worker.backlog
        writes = backlog.context.journal.refused_writes(name, backlog.id)
        own = (it for it in writes if all(map(self.owns, it.paths)))
        return [replace(it, reason=self._reason(it.reason)) for it in own]

    def event(self, notice: Notice) -> dict[str, Any] | None:
        """For a notice of its branch. A kind that is not named here is not shown."""
        name, changes = self._tenant.name, dict[str, Any]()
        match notice:
            case Published():
                own = [it for it in notice.commits if self.made(it)]
                if not own:
                    return None
                return {"branch": notice.branch, "head": own[-1].id, "commits": own}
            case Failed():
                changes = {"error": _failure(notice.kind)}
            case IntakePaused() | IntakeResumed():
                return {"branch": notice.branch}
            case WindowClosed() | Progress() if notice.target == name:
                pass
            case Conflicted() if notice.target == name and self._owns_conflict(notice.conflict):
                pass
            case Refused() if notice.target == name and all(map(self.owns, notice.paths)):
                changes = {"reason": self._reason(notice.reason)}
            case Attention() if notice.target == name:
                changes = {"message": _FOLDER_TROUBLE}
            case _:
                return None
        shown = fields_of(notice) | changes
        del shown["remote"]
        return shown

    def was_given(self, receipt: Receipt) -> bool:
        """Rather than an earlier target of the same name."""
        return any(
            receipt.is_after(it.since)
            for it in self._tenant.target.worker.backlog.context.journal.targets(receipt.target)
        )

    def owns(self, path: str) -> bool:
        return path.startswith(self._prefix)

    def made(self, commit: Commit) -> bool:
        """A former target of the same name may have had another directory."""
        return commit.target == self._tenant.name and self.owns(commit.directory or "")

    def _owns_conflict(self, conflict: Conflict) -> bool:
        return self.owns(conflict.path) and self.owns(conflict.copy or conflict.path)

    def _reason(self, words: str) -> str:
        """The service's own reasons name no other path, but may quote a program's error."""
        if words not in self._reasons:
            self._reasons[words] = self._masking(words, hide_paths=words.startswith(_A_VERDICT))
        return self._reasons[words]

    @cached_property
    def _masking(self) -> Masking:
        return Masking(self._tenant.remote.endpoint, self._tenant.origin[1], self._prefix)
