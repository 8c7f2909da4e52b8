"""What signals carry. Each notice names its signal and log level, and reads as one line."""

import re
from dataclasses import dataclass
from typing import ClassVar

from branchworker.events.durations import spoken
from branchworker.events.outcomes import CloseReason, Commit, Conflict
from branchworker.events.text import counted, listed, printable

_DELETES = re.compile(r"\b[Dd]elete ")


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
        return self.told_as("Pushed", self.branch)

    def told_as(self, verb: str, place: str) -> str:
        """With the last commit's subject, after those of the earlier ones that delete."""
        *earlier, last = [commit.subject for commit in self.commits] or [""]
        deleting = listed([it for it in earlier if _DELETES.search(it)], most=3)
        subjects = "; ".join(filter(None, [deleting, printable(last)]))
        line = f"{verb} {counted(len(self.commits), 'commit')} to {place} ({self.head[:7]})"
        return f"{line}: {subjects}" if subjects else line


@dataclass(frozen=True, slots=True)
class KeptLocally(Published):
    """The repository lies in the state directory, so nothing has left this machine."""

    def __str__(self) -> str:
        return self.told_as("Added", "the local history")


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
    deleted: int = 0  # of those files

    def __str__(self) -> str:
        counts = {"changed": self.files - self.deleted, "deleted": self.deleted}
        what = ", ".join(f"{counted(n, 'file')} {how}" for how, n in counts.items() if n)
        return f"Pulled {self.branch} ({self.head[:7]}): {what}"


@dataclass(frozen=True, slots=True)
class Failed(Notice):
    signal = "failed"
    _verb: ClassVar[str] = "publish"

    kind: str
    error: str
    failures: int
    retry_in: float

    def __str__(self) -> str:
        cause = printable(self.error).rstrip(".")
        retry = f"Next retry in {spoken(self.retry_in)}"
        return f"Could not {self._verb} {self.branch}: {cause}. {retry}."


@dataclass(frozen=True, slots=True)
class SyncFailed(Failed):
    """A clone's exchange failed while no edit was waiting, as when it looks for changes."""

    _verb = "sync"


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
        return f"The worker of {self.branch} restarts, and keeps its edits: {printable(self.error)}"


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
