"""What became of an edit."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from branchworker.events.text import printable

OnConflict = Literal["merge", "keep_both", "overwrite", "refuse"]
Status = Literal["committed", "unchanged", "refused", "discarded", "no_window"]
Resolution = Literal["merged", "kept_both", "kept_edit", "kept_newer", "overwritten", "refused"]

SUSPENDED = "publishing is suspended while"  # how a problem starts if a clone waits for its owner
HOW_TO_END = "See `branchworker conflicts`, and choose with `branchworker resolve`"


class CloseReason(StrEnum):
    """Why a window closed, and so why a commit ends where it does."""

    SILENCE = "silence"
    AGE = "age"
    IDENTITY = "identity"
    BUFFER = "buffer"
    ATOMIC = "atomic"
    RESYNC = "resync"
    SAVE = "save"
    FLUSH = "flush"
    SHUTDOWN = "shutdown"


@dataclass(frozen=True, slots=True)
class Conflict:
    """The branch held something other than what an edit expected.

    Paths are relative to the repository. `copy` is where the other version was kept, or where a
    merged file is after a rename. `driver` is the user's merge driver, if it failed on this file.
    """

    path: str
    resolution: Resolution
    copy: str | None = None
    driver: str | None = None

    def __str__(self) -> str:
        failure = f", and the merge driver '{self.driver}' failed on it" if self.driver else ""
        explanation = {
            "merged": f"merged with a rename, and is now {self.copy}"
            if self.copy
            else "merged with a change on the branch",
            "kept_both": f"changed on both sides{failure}; yours stays in the file, and the one"
            f" that was published first is in {self.copy}. {HOW_TO_END}",
            "kept_edit": f"deleted here, and renamed on the other side; {self.copy} was kept"
            if self.copy
            else "edited or renamed on one side and deleted on the other; the file was kept",
            "kept_newer": "is an older version than the branch's, so it was not published",
            "overwritten": "replaced a different version, which stays in the history",
            "refused": "changed on the branch since this edit was made",
        }[self.resolution]
        return printable(f"{self.path}: {explanation}")


@dataclass(frozen=True, slots=True)
class Outcome:
    """The end of one call's edits. `committed` and `unchanged` were confirmed by the remote.

    When the edits went into several commits, `commit` is the last. When any was refused, the
    status is `refused` and `reason` says why, although the others may have been committed.
    """

    status: Status
    commit: str | None = None
    conflicts: tuple[Conflict, ...] = ()
    reason: str | None = None

    @property
    def lost_to_another_change(self) -> bool:
        """It was refused for a conflict or a precondition, and so may be made anew."""
        return any(it.resolution == "refused" for it in self.conflicts)


@dataclass(frozen=True, slots=True)
class RefusedWrite:
    """Edits that were set aside, and are kept until they are retried or discarded."""

    id: int
    target: str
    author: str | None
    paths: tuple[str, ...]
    reason: str
    refused_at: float


@dataclass(frozen=True, slots=True)
class Commit:
    id: str
    author: str
    subject: str
    date: float
    target: str | None = None
    reason: str | None = None  # why its window closed; only in the `published` signal
    directory: str | None = None  # the target's at the time, with its slash; likewise
