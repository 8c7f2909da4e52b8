"""Ties a clone's branch to the journal, and tells our moves of it from the user's.

A file with no baseline row derives from HEAD. A row says that it derives from something else:
an edit that is not committed yet, or the version from before a pull that could not replace it.
When the user moves HEAD, the files they moved it over derive from the new HEAD.
"""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from sqlite3 import Connection

from branchworker.admission import WorkClass
from branchworker.clones.clone import Clone, IndexFacts
from branchworker.events.errors import BranchworkerError
from branchworker.folders.baselines import NotNow
from branchworker.workers.backlog import Backlog
from branchworker.workers.commits.tree import differences
from branchworker.workers.journal import attempts, baseline, pending
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.database import sequence_range
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.repository import contains

_LOCK_PATIENCE = 3.0


class Suspended(NotNow, BranchworkerError):
    pass


class Ledger:
    def __init__(self, clone: Clone, backlog: Backlog, folder: int) -> None:
        self.clone = clone
        self.backlog = backlog
        self.folder = folder
        self.journal = backlog.context.journal
        self.ref = f"refs/heads/{backlog.name}"
        self.suggestions: set[bytes] = set()  # paths for the folder to look at again
        self.user_moved = False  # since the last heartbeat
        self._lock = threading.RLock()
        with self.journal.read() as db:
            self.head = baseline.clone_head(db, folder)
            newest = attempts.load(db, backlog.id, newest=1)
            self.recorded_through = _recorded_through(db, backlog.id)
        self._doubtful = next((attempt for attempt in newest if not attempt.in_clone), None)

    @contextmanager
    def exclusive(self, work: WorkClass, *, patient: bool = True) -> Iterator[IndexFacts]:
        """Hold the clone against our other threads, with `head` brought up to date.

        Raises Suspended while the user is busy in it. Their locks are waited for, never removed.
        """
        with self._lock:
            give_up_at = time.monotonic() + (_LOCK_PATIENCE if patient else 0)
            while (facts := self._facts(work)) is None:
                if time.monotonic() >= give_up_at:
                    raise Suspended(
                        f"waiting for {self.clone.git_dir / 'index.lock'}; if no Git command is"
                        " running there, delete it",
                        passing=True,
                    )
                time.sleep(0.02)
            self._catch_up()
            yield facts

    def is_stirred(self) -> bool:
        """Whether the user has moved the branch since we last looked."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self.clone.tip(self.ref) != self.head
        finally:
            self._lock.release()

    def unrecorded(self, db: Connection) -> list[StoredEdit]:
        low, high = sequence_range(self.backlog.id)
        return pending.stored_edits(db, max(low, self.recorded_through + 1), high)

    def move(
        self,
        attempt: Attempt,
        why: str,
        work: WorkClass,
        *,
        behind: Mapping[bytes, Seen] | None = None,
        released: set[bytes] | None = None,
    ) -> None:
        """Move the branch from the attempt's parent to its head, the journal first.

        Files that will lag `behind` get rows, and `released` ones lose theirs.
        """

        def announce(db: Connection) -> None:
            attempt.id = attempts.record(db, self.backlog.id, attempt)
            baseline.remember(db, self.folder, behind or {})
            baseline.forget(db, self.folder, released or ())

        self.journal.write(announce).result()
        self._doubtful = attempt
        if attempt.head != attempt.parent:
            self._check_not_suspended()
            reflog = ["-m", f"branchworker: {why}"]
            old, new = attempt.parent or "", attempt.head or ""
            self.clone.git(["update-ref", *reflog, self.ref, new, old], work)
        self._conclude(attempt, taken=True)

    def _facts(self, work: WorkClass) -> IndexFacts | None:
        self._check_not_suspended()
        facts = self.clone.index(work)
        if facts is not None and facts.unmerged:
            raise _suspended("the index has unmerged files")
        return facts

    def _check_not_suspended(self) -> None:
        if (reason := self.clone.suspension(self.backlog.name)) is not None:
            raise _suspended(reason)

    def _catch_up(self) -> None:
        head = self.clone.tip(self.ref)
        if (attempt := self._doubtful) is not None:
            with self.clone.objects() as objects:
                # A rewind's head is in the old history too, so that one must match exactly.
                grew = contains(objects, head, attempt.head) and bool(attempt.verdicts)
            self._conclude(attempt, taken=grew or head == attempt.head)
        if head != self.head:
            self._follow_user(head)

    def _conclude(self, attempt: Attempt, *, taken: bool) -> None:
        def store(db: Connection) -> None:
            attempt.in_clone = True
            if taken:
                baseline.set_clone_head(db, self.folder, attempt.head)
            if taken and attempt.verdicts:
                attempts.update(db, attempt)
            else:
                attempts.forget(db, [attempt])

        self.journal.write(store, durable=False).result()
        self._doubtful = None
        if taken:
            self.head = attempt.head
            if attempt.verdicts:
                self.recorded_through = attempt.verdicts[-1].last

    def _follow_user(self, head: str | None) -> None:
        """Edits read before their move are out of date: the files are read again instead."""
        with self.journal.read() as db:
            rows = baseline.below(db, self.folder, b"")
            edits = self.unrecorded(db)
        moved = {*rows, *(edit.path for edit in edits)}
        with self.clone.objects() as objects:
            if moved and (self.head is None or self.head in objects):
                moved &= {path for path, _, _ in differences(objects, self.head, head)}
        outdated = [edit.seq for edit in edits if edit.path in moved and edit.seq is not None]

        def store(db: Connection) -> None:
            baseline.forget(db, self.folder, moved)
            pending.void(db, outdated)
            baseline.set_clone_head(db, self.folder, head)

        self.journal.write(store).result()
        self.head = head
        self.suggestions |= moved
        self.user_moved = True


def _recorded_through(db: Connection, branch: int) -> int:
    recorded = [it for it in attempts.load(db, branch, newest=2) if it.in_clone]
    return recorded[-1].verdicts[-1].last if recorded else 0


def _suspended(reason: str) -> Suspended:
    return Suspended(f"publishing is suspended while {reason}, and resumes when that is over")
