"""What a folder's files are compared with."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from branchworker.admission import WorkClass
from branchworker.folders.branch_files import BranchFiles
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.queries import JournalReader, Queries


class NotNow(Exception):
    """The folder cannot be trusted at the moment. If that is `passing`, nobody need be told."""

    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


class View(Protocol):
    """One moment of a baseline."""

    keeps_stamps: bool

    def at(self, path: bytes) -> Seen | None: ...

    def below(self, directory: bytes) -> dict[bytes, Seen]: ...

    def has_more_than(self, count: int) -> bool: ...

    def suspects(self, work: WorkClass) -> set[bytes] | None:
        """The paths that a full scan must look at, where that is known without a walk."""

    def on_branch(self, paths: Collection[bytes]) -> set[bytes] | None:
        """Those of these files and directories that the branch has. None if that is not known."""

    def published(self, paths: Collection[bytes]) -> dict[bytes, bytes] | None:
        """The content of those that are regular files on the branch now. None if not known."""

    def staged(self, work: WorkClass) -> set[bytes]:
        """The new files that their owner has told Git to track, and the directories above them."""

    def is_local_only(self) -> bool:
        """Whether the history stays on this machine."""

    def dropped(self) -> frozenset[bytes]:
        """The files that their owner has told Git to stop tracking, so that ignore rules apply."""

    def was_untracked(self, path: bytes) -> bool:
        """Whether its owner's latest commits removed this file from Git, but not from the disk."""

    def is_frozen(self, path: bytes) -> bool:
        """Whether its owner has told Git to pass over changes to this file."""

    def has_crlf(self, path: bytes) -> bool:
        """Whether the version that this file derives from has CRLF, which `text=auto` leaves."""

    def check_undisturbed(self) -> None:
        """Raise NotNow unless what has been read since this view was opened is the user's work."""


class Baseline(Protocol):
    def view(self, work: WorkClass) -> AbstractContextManager[View]: ...

    def is_calm(self) -> bool:
        """Asked every second, also during a scan: whether a heartbeat would find nothing to do."""

    def heartbeat(self) -> set[bytes]:
        """Returns paths to look at although no event has named them."""

    def has_suggestions(self) -> bool:
        """Whether the next heartbeat has any."""

    def holds(self) -> list[str]:
        """What cannot come down, one line each. The user has been told."""


class StoredView:
    keeps_stamps = True

    def __init__(self, journal: Queries, folder: int, branch: BranchFiles) -> None:
        self._journal = journal
        self._branch = branch
        self._folder = folder

    def at(self, path: bytes) -> Seen | None:
        return self._journal.baseline_at(self._folder, path)

    def below(self, directory: bytes) -> dict[bytes, Seen]:
        return self._journal.baseline_below(self._folder, directory)

    def has_more_than(self, count: int) -> bool:
        return self._journal.baseline_exceeds(self._folder, count)

    def suspects(self, work: WorkClass) -> set[bytes] | None:
        return None

    def on_branch(self, paths: Collection[bytes]) -> set[bytes] | None:
        return self._branch.among(paths)

    def published(self, paths: Collection[bytes]) -> dict[bytes, bytes] | None:
        return self._branch.contents(paths)

    def staged(self, work: WorkClass) -> set[bytes]:
        return set()

    def is_local_only(self) -> bool:
        return self._branch.is_local_only()

    def dropped(self) -> frozenset[bytes]:
        return frozenset()

    def was_untracked(self, path: bytes) -> bool:
        return False

    def is_frozen(self, path: bytes) -> bool:
        return False

    def has_crlf(self, path: bytes) -> bool:
        return False

    def check_undisturbed(self) -> None:
        pass


class StoredBaseline:
    """A plain folder's baseline: a row in the journal for every file."""

    def __init__(self, journal: JournalReader, folder: int, branch: BranchFiles) -> None:
        self._journal = journal
        self._branch = branch
        self._folder = folder

    @contextmanager
    def view(self, work: WorkClass) -> Iterator[View]:
        # No snapshot is needed, since only this folder changes it.
        yield StoredView(self._journal, self._folder, self._branch)

    def is_calm(self) -> bool:
        return True

    def heartbeat(self) -> set[bytes]:
        return set()

    def has_suggestions(self) -> bool:
        return False

    def holds(self) -> list[str]:
        return []
