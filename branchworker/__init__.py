"""Turns file edits into clean, attributed Git history and gets it to the remote."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from branchworker import admission as admission
    from branchworker import testing as testing
    from branchworker.admission import GitError
    from branchworker.events.edits import ABSENT, Delete, Write, blob_id
    from branchworker.events.errors import (
        BranchworkerError,
        Closed,
        InvalidInput,
        KeyReused,
        NotFound,
        NotPublished,
        Paused,
        PreconditionFailed,
        StateError,
        TooLarge,
        Unavailable,
        WaitTimeout,
    )
    from branchworker.events.notices import (
        Attention,
        Conflicted,
        Crashed,
        Failed,
        Fetched,
        IntakePaused,
        IntakeResumed,
        Notice,
        Progress,
        Published,
        Pulled,
        Refused,
        WindowClosed,
    )
    from branchworker.events.outcomes import Commit, Conflict, Outcome, RefusedWrite
    from branchworker.events.signals import Signals
    from branchworker.git_target import GitTarget
    from branchworker.reads.listing import TreeEntry
    from branchworker.reads.past import Revision
    from branchworker.reports.shapes import (
        ConflictCopy,
        Elsewhere,
        FileDiff,
        OpenWindow,
        TargetDiff,
        TargetLog,
        TargetStatus,
    )
    from branchworker.service import Service
    from branchworker.target import Target
    from branchworker.workers.publishing.remote import Remote
    from branchworker.workers.receipts import Receipt

__all__ = [
    "ABSENT",
    "Attention",
    "BranchworkerError",
    "Closed",
    "Commit",
    "Conflict",
    "ConflictCopy",
    "Conflicted",
    "Crashed",
    "Delete",
    "Elsewhere",
    "Failed",
    "Fetched",
    "FileDiff",
    "GitError",
    "GitTarget",
    "IntakePaused",
    "IntakeResumed",
    "InvalidInput",
    "KeyReused",
    "NotFound",
    "NotPublished",
    "Notice",
    "OpenWindow",
    "Outcome",
    "Paused",
    "PreconditionFailed",
    "Progress",
    "Published",
    "Pulled",
    "Receipt",
    "Refused",
    "RefusedWrite",
    "Remote",
    "Revision",
    "Service",
    "Signals",
    "StateError",
    "Target",
    "TargetDiff",
    "TargetLog",
    "TargetStatus",
    "TooLarge",
    "TreeEntry",
    "Unavailable",
    "WaitTimeout",
    "WindowClosed",
    "Write",
    "blob_id",
]

_HOMES = (
    "events.errors",
    "events.edits",
    "events.outcomes",
    "events.notices",
    "events.signals",
    "reports.shapes",
    "admission",
    "git_target",
    "target",
    "service",
)


def _load(name: str) -> Any:
    """Names load on first use, so that `branchworker --help` does not pay for them."""
    if name in ("admission", "testing"):
        return import_module(f"branchworker.{name}")
    if name in __all__:
        for home in _HOMES:
            if (found := getattr(import_module(f"branchworker.{home}"), name, None)) is not None:
                globals()[name] = found
                return found
    raise AttributeError(f"module 'branchworker' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # a type checker would take every misspelt name for Any
    __getattr__ = _load
