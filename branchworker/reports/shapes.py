"""What reports return. `--json` and HTTP show these field for field; times are epoch seconds."""

from dataclasses import dataclass, field
from typing import Literal

from branchworker.events.outcomes import Commit

State = Literal["paused", "failing", "suspended", "held", "waiting", "healthy"]  # the worst first


@dataclass(frozen=True, slots=True)
class OpenWindow:
    author: str | None
    edits: int
    opened_at: float


@dataclass(frozen=True, slots=True)
class Elsewhere:
    """Edits that wait for a remote or a branch that the target had when it accepted them."""

    remote: str
    branch: str
    edits: int
    paths: list[str]  # the first hundred
    error: str | None  # why they do not go out


@dataclass(frozen=True, slots=True)
class ConflictCopy:
    """Both versions of a file are kept until somebody chooses."""

    path: str
    copy: str
    mine_is_in: Literal["path", "copy"] | None  # None unless our own records prove it
    path_exists: bool = True  # the file may have been renamed or deleted without its copy
    path_from: Commit | None = None  # the commit that wrote each version; not in a status
    copy_from: Commit | None = None


@dataclass(slots=True)
class TargetStatus:
    target: str
    remote: str
    branch: str
    path: str
    folder: str | None
    state: State
    running: bool
    window: OpenWindow | None
    unpublished_edits: int
    unpublished_bytes: int
    unpublished_age: float | None
    head: str | None
    last_push_at: float | None
    last_error: str | None
    error_kind: str | None
    failures: int
    next_retry_at: float | None
    stalled: bool
    refused: int
    problems: list[str]
    cursor: str | None
    suspended: bool
    elsewhere: list[Elsewhere]  # counted among the unpublished edits
    conflicts: list[ConflictCopy] = field(default_factory=list)
    behind: int = 0  # a clone's commits yet to come down, as of the last fetch unless fresh
    remote_head: str | None = None  # only in a fresh status
    error: str | None = None  # why the remote could not be asked


@dataclass(slots=True)
class TargetLog:
    target: str
    commits: list[Commit] = field(default_factory=list)  # newest first
    error: str | None = None


@dataclass(frozen=True, slots=True)
class FileDiff:
    path: str
    change: Literal["added", "modified", "deleted"]
    patch: str


@dataclass(slots=True)
class TargetDiff:
    target: str
    files: list[FileDiff] = field(default_factory=list)
    error: str | None = None
    older: list[str] = field(default_factory=list)  # copies that the branch has moved on from
