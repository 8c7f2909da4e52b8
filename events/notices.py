"""What signals carry. Each notice names its signal and log level, and reads as one line."""

from dataclasses import dataclass
from typing import ClassVar

from branchworker.events.durations import spoken
from branchworker.events.outcomes import CloseReason, Commit, Conflict
from branchworker.events.text import counted, listed, printable


@dataclass(frozen=True, slots=True)
class Notice:
    signal: ClassVar[str]
    level: ClassVar[str] = "WARNING"

    remote: str
    branch: str


@dataclass(frozen=True, slots=True)
class WindowClosed(Notice):
    signal = "window_closed"
    level = "DEBUG"

    target: str
    author: str | None
    reason: CloseReason
    edits: int

    def __str__(self) -> str:
        return f"Closed a window of {counted(self.edits, 'edit')} on {self.target}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Published(Notice):
    """The remote has these commits. `latencies` holds, per settled call, the seconds it took."""

    signal = "published"
    level = "INFO"

    head: str
    commits: tuple[Commit, ...]
    latencies: tuple[float, ...] = ()

    def __str__(self) -> str:
        latest = f": {printable(self.commits[-1].subject)}" if self.commits else ""
        pushed = counted(len(self.commits), "commit")
        return f"Pushed {pushed} to {self.branch} ({self.head[:7]}){latest}"


@dataclass(frozen=True, slots=True)
class Fetched(Notice):
    signal = "fetched"
    level = "DEBUG"

    def __str__(self) -> str:
        return f"Fetched {self.branch} from {self.remote}"


@dataclass(frozen=True, slots=True)
class Pulled(Notice):
    """A clone took in the remote's changes."""

    signal = "pulled"
    level = "INFO"

    head: str
    files: int

    def __str__(self) -> str:
        return f"Pulled {self.branch} ({self.head[:7]}): {counted(self.files, 'file')} changed"


@dataclass(frozen=True, slots=True)
class Failed(Notice):
    signal = "failed"

    kind: str
    error: str
    failures: int
    retry_in: float

    def __str__(self) -> str:
        cause = printable(self.error).rstrip(".")
        return f"Could not publish {self.branch}: {cause}. Next retry in {spoken(self.retry_in)}."


@dataclass(frozen=True, slots=True)
class IntakePaused(Notice):
    signal = "paused"

    backlog_bytes: int

    def __str__(self) -> str:
        return f"Paused {self.branch}: it is failing and its backlog is full"


@dataclass(frozen=True, slots=True)
class IntakeResumed(Notice):
    signal = "resumed"
    level = "INFO"

    def __str__(self) -> str:
        return f"Resumed {self.branch}: its backlog has been published"


@dataclass(frozen=True, slots=True)
class Conflicted(Notice):
    signal = "conflict"

    target: str
    conflict: Conflict
    commit: str | None

    def __str__(self) -> str:
        return str(self.conflict)


@dataclass(frozen=True, slots=True)
class Refused(Notice):
    signal = "refused"

    target: str
    paths: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return f"Set aside {listed(self.paths)}: {printable(self.reason)}"


@dataclass(frozen=True, slots=True)
class Crashed(Notice):
    signal = "crashed"
    level = "ERROR"

    error: str

    def __str__(self) -> str:
        return f"The worker of {self.branch} restarts from the journal: {printable(self.error)}"


@dataclass(frozen=True, slots=True)
class Attention(Notice):
    """Something that the owner of a folder should know: a held file, a backup ref."""

    signal = "attention"

    target: str
    message: str

    def __str__(self) -> str:
        return printable(self.message)


@dataclass(frozen=True, slots=True)
class Progress(Notice):
    """How far a long scan of a folder has come."""

    signal = "progress"
    level = "DEBUG"

    target: str
    done: int
    total: int

    def __str__(self) -> str:
        return f"Read {self.done:,} of {counted(self.total, 'file')}"
