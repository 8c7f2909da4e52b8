"""Turns file edits into clean, attributed Git history and gets it to the remote."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from branchworker import admission as admission
    from branchworker import testing as testing
    from branchworker.events.edits import ABSENT, Delete, Write, blob_id
    from branchworker.events.errors import (
        BranchworkerError,
        Closed,
        InvalidInput,
        KeyReused,
        NotFound,
        NotPublished,
        Paused,
        StateError,
        TooLarge,
        WaitTimeout,
    )
    from branchworker.events.outcomes import Conflict, Outcome
    from branchworker.service import Service
    from branchworker.settings import GitTarget
    from branchworker.target import Target
    from branchworker.workers.journal.receipts import Receipt
    from branchworker.workers.publishing.remote import Remote

__all__ = [
    "ABSENT",
    "BranchworkerError",
    "Closed",
    "Conflict",
    "Delete",
    "GitTarget",
    "InvalidInput",
    "KeyReused",
    "NotFound",
    "NotPublished",
    "Outcome",
    "Paused",
    "Receipt",
    "Remote",
    "Service",
    "StateError",
    "Target",
    "TooLarge",
    "WaitTimeout",
    "Write",
    "blob_id",
]

_HOMES = (
    "events.errors",
    "events.edits",
    "events.outcomes",
    "settings",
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
