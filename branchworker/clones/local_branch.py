"""Ties a clone's branch to the journal, and tells our moves of it from the user's.

A file with no baseline row derives from HEAD. A row says that it derives from something else:
an edit that is not committed yet, or the version from before a pull that could not replace it.
When the user moves HEAD, the files they moved it over derive from the new HEAD. If they did so by
committing a file that lagged behind, they have undone a change unawares, and it is restored.
"""

import json
import os
import threading
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager

from branchworker.admission import WorkClass
from branchworker.clones import lagging_notes, stashes, users_moves
from branchworker.clones.clone import OUR_MOVE, Clone, IndexFacts
from branchworker.clones.swap import NOTHING
from branchworker.clones.users_git import Overtaken, UsersGit
from branchworker.events.edits import ABSENT, DELETED, FILE
from branchworker.events.notices import Attention
from branchworker.events.text import listed, to_text
from branchworker.workers.backlog import Backlog
from branchworker.workers.commits.tree import Tree, differences
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.baseline import BaselineChange, Seen
from branchworker.workers.journal.clones import Origins, Successors
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.journal.queries import Queries
from branchworker.workers.repository import contains


class LocalBranch:
    def __init__(self, clone: Clone, backlog: Backlog, folder: int, target: str) -> None:
        self.clone = clone
        self.backlog = backlog
        self.folder = folder
        self.journal = backlog.context.journal
        self.ref = f"refs/heads/{backlog.name}"
        self.suggestions: set[bytes] = set()  # paths for the folder to look at again
        self.user_moved = False  # since the last heartbeat
        self.users_git = UsersGit(clone, backlog.name)
        self._undone_file = self.journal.state_dir / f"undone-{folder}.json"
        self.undone = lagging_notes.read(self._undone_file)
        self.small_commits: set[str | None] = set()  # ours, in which a delta would save little
        self._target = target
        self.dropped: frozenset[bytes] = frozenset()  # from the index, by the user
        self.added: frozenset[bytes] = frozenset()  # to it
        self.emptied = False  # the whole index, and it is yet to be filled again
        self.untracked: set[bytes] = set()  # by the user's last move, and left on disk
        self.frozen: Mapping[bytes, str] = {}  # marked in the index, by the user
        self._stamp_checked = b""  # of the index, for markers
        note = self.journal.state_dir / f"stashes-{folder}.json"
        self._stashes = stashes.Stashes(clone, self.ref, note)
        self._replay_file = self.journal.state_dir / f"replay-{folder}.json"
        self._lock = threading.RLock()
        with self.journal.snapshot() as snapshot:
            self.head = snapshot.clone_head(folder)
            newest = snapshot.open_attempts(backlog.id, newest=1)
            self.recorded_through = snapshot.recorded_through(backlog.id)
            self.has_leftovers = bool(self.unrecorded(snapshot))  # read under earlier rules
        self._doubtful = next((attempt for attempt in newest if not attempt.in_clone), None)

    @contextmanager
    def exclusive(self, work: WorkClass, *, patient: bool = True) -> Iterator[IndexFacts]:
        """Hold the clone against our other threads, with `head` brought up to date.

        Raises Suspended while the user is busy in it.
        """
        with self._lock:
            facts = self.users_git.await_index(work, patient=patient)
            self._catch_up(facts)
            if facts.stamp != self._stamp_checked:
                self.users_git.check_for_markers(facts, self.head)
                self._stamp_checked = facts.stamp
                self.suggestions |= facts.dropped - self.dropped
                self.dropped = facts.dropped
                self.emptied |= facts.is_empty and len(facts.dropped) > 1
            self.frozen, self.added = facts.frozen, facts.added
            if not facts.stamp and self.head is not None:
                self._await_absent_files()
            yield facts

    def changed_by_user(self) -> tuple[bool, bool]:
        """Whether the user has moved the branch, and written the index, since we last looked."""
        if not self._lock.acquire(blocking=False):
            return False, False
        try:
            return self.clone.tip(self.ref) != self.head, self.clone.index_has_changed()
        finally:
            self._lock.release()

    def check_unmoved(self) -> None:
        self.users_git.check_not_suspended()
        if self.clone.tip(self.ref) != self.head:
            raise Overtaken("a Git command is changing the clone", passing=True)

    def note_stashes(self, *, patient: bool = False) -> bool:
        """Before the rows change that say what a stashed file derives from. True if any is new."""
        if patient:
            self.users_git.await_stash()
        is_new = self._stashes.note_new(self.head, self.lagging)
        # Were we to commit what it took away, a pop would find nothing left to put back.
        self.users_git.was_suspended |= is_new
        return is_new

    def check_alone(self) -> None:
        """No command of the user's may be halfway when the branch moves."""
        self.check_unmoved()
        if (
            self.clone.commands.search() is not None
            or self.clone.is_locked()
            or self.note_stashes()
        ):
            raise Overtaken("a Git command is changing the clone", passing=True)

    def tell(self, message: str) -> None:
        backlog = self.backlog
        backlog.context.notifier.send(
            Attention(backlog.remote, backlog.name, self._target, message)
        )

    def set_undone(self, undone: lagging_notes.Laggards) -> None:
        """What is yet to be restored. It outlasts a crash."""
        lagging_notes.write(self._undone_file, undone)
        self.undone = undone

    def lagging(self) -> dict[bytes, str]:
        """The files that lack a change which HEAD has, each with the blob that it derives from."""
        with self.journal.snapshot() as snapshot:
            origins = {
                path: row.oid for path, row in snapshot.baseline_below(self.folder, b"").items()
            }
            for edit in reversed(self.unrecorded(snapshot) if origins else []):
                if edit.path in origins and edit.base is not None and not edit.is_void:
                    origins[edit.path] = edit.base
        with self.clone.objects() as objects:
            tree = Tree(objects, self.head)
            return {p: oid for p, oid in origins.items() if oid != (tree.file(p) or NOTHING).oid}

    def reread(self, paths: set[bytes]) -> None:
        """Drop the uncommitted edits of these files, as if they had never been read."""
        self.derive(paths, {path: oid for path, oid in self.lagging().items() if path in paths})

    def derive(self, paths: set[bytes], origins: Mapping[bytes, str]) -> None:
        """Read these files again, as edits of their `origins`, or else of HEAD's versions."""
        self.journal.set_origins(self._origins(paths, _rows(origins))).result()
        self.suggestions |= paths

    def unrecorded(self, snapshot: Queries) -> list[StoredEdit]:
        return snapshot.edits_after(self.backlog.id, self.recorded_through)

    def busy(self, snapshot: Queries) -> set[bytes]:
        """The paths that have an edit which is yet to be committed."""
        return {edit.path for edit in self.unrecorded(snapshot) if not edit.is_void}

    def own_commits(self) -> dict[str, PendingWrite | None]:
        """Those that we made and have yet to publish, each with the window that it came from."""
        with self.journal.snapshot() as snapshot:
            recorded = snapshot.open_attempts(self.backlog.id)
            writes = {
                it.last: it
                for it in snapshot.pending_writes(self.backlog.id, self.recorded_through)
            }
        verdicts = (it for attempt in recorded for it in attempt.verdicts)
        return {it.commit: writes.get(it.last) for it in verdicts if it.commit}

    def move(
        self,
        attempt: Attempt,
        why: str,
        work: WorkClass,
        *,
        behind: Mapping[bytes, Seen] | None = None,
        released: set[bytes] | None = None,
        replayed: Successors | None = None,
    ) -> None:
        """Move the branch from the attempt's parent to its head, the journal first.

        `released` files derive from the new head, and those that will lag `behind` get rows.
        `replayed` is noted before the move, so that the new commits count as ours after a crash.
        """
        if not attempt.verdicts or any(it.conflicts for it in attempt.verdicts):  # else none lagged
            self._stashes.before_move(self.head, self.lagging())
        if replayed:
            self.small_commits.difference_update(replayed)
            lagging_notes.replace_durably(
                self._replay_file, json.dumps([attempt.head, replayed]).encode()
            )
        origins = self._origins(released or set(), behind or {})
        if attempt.verdicts:
            origins = origins._replace(after=attempt.verdicts[-1].last)
        self.suggestions |= self.journal.begin_move(attempt, origins).result()
        self._doubtful = attempt
        if attempt.head != attempt.parent:
            self.check_alone()
            reflog = ["-m", f"{OUR_MOVE} {why}"]
            old, new = attempt.parent or "", attempt.head or ABSENT
            moved = self.clone.git(["update-ref", *reflog, self.ref, new, old], work, check=False)
            if moved.returncode != 0:
                self.check_unmoved()
                raise moved.error()
        self._conclude(attempt, taken=True)

    def _await_absent_files(self) -> None:
        """With no index, nothing shows that they were ever checked out."""
        root = os.fsencode(self.clone.work_tree) + b"/"
        with self.journal.snapshot() as snapshot, self.clone.objects() as objects:
            rows = snapshot.baseline_below(self.folder, b"")
            absent = {
                path: Seen(*NOTHING, b"")
                for path, _ in Tree(objects, self.head).files_below(b"")
                if path not in rows and not os.path.lexists(root + path)
            }
        self.journal.change_baseline(BaselineChange(self.folder, absent)).result()

    def _origins(self, released: Set[bytes], rows: Mapping[bytes, Seen]) -> Origins:
        return Origins(self.backlog.id, self.folder, released, self.recorded_through, rows)

    def _catch_up(self, facts: IndexFacts) -> None:
        head = self.clone.tip(self.ref)
        if (attempt := self._doubtful) is not None:
            with self.clone.objects() as objects:
                # A rewind's head is in the old history too, so that one must match exactly.
                rewinds = contains(objects, attempt.parent, attempt.head)
                grew = not rewinds and contains(objects, head, attempt.head)
            self._conclude(attempt, taken=grew or head == attempt.head)
        self.note_stashes()
        is_written = facts.stamp != self._stamp_checked  # as it is by a pop and an apply
        self._stashes.hand_back(self.head, facts.resolved, self._take_back, look=is_written)
        if head != self.head:
            self._follow_user(head)

    def _take_back(self, origins: dict[bytes, str]) -> None:
        """Even if one lags already: an edit that waits may be of what the stash left behind."""
        news = origins.items() - self.lagging().items()
        self.derive(set(origins), origins)
        if names := listed([to_text(path) for path, _ in sorted(news)]):
            self.tell(f"Your stash of {names} lacked a change from the remote; it is merged in")

    def _conclude(self, attempt: Attempt, *, taken: bool) -> None:
        replayed: Successors = {}
        if taken and not attempt.verdicts and self._replay_file.exists():
            head, commits = json.loads(self._replay_file.read_bytes())
            replayed = commits if head == attempt.head else {}
        self.journal.end_move(self.backlog.id, self.folder, attempt, replayed, taken=taken).result()
        self._doubtful = None
        if taken:
            self.head = attempt.head
            if attempt.verdicts:
                self.recorded_through = attempt.verdicts[-1].last

    def _follow_user(self, head: str | None) -> None:
        """Edits read before their move are out of date: the files are read again instead."""
        with self.journal.snapshot() as snapshot:
            rows = snapshot.baseline_below(self.folder, b"")
            edits = self.unrecorded(snapshot)
        moved = {*rows, *(edit.path for edit in edits)}
        with self.clone.objects() as objects:
            known = self.head is None or self.head in objects  # gc may have taken it
            is_comparable = known and (moved or self.head is not None)
            changes = differences(objects, self.head, head) if is_comparable else []
        if known:
            moved &= {path for path, _, _ in changes}
        root = os.fsencode(self.clone.work_tree) + b"/"
        self.untracked = {
            it for it, _, after in changes if not after and os.path.lexists(root + it)
        }
        left_behind = users_moves.left_behind(self.clone, self.head, head, rows.keys() - moved)
        if moved and known:
            if undone := users_moves.undone_since(self.clone, self.ref, self.head, self.lagging):
                self.set_undone(undone | self.undone)  # before the rows go that show it
            lagging = {path: oid for path, oid in self.lagging().items() if path in moved}
            left_behind |= _rows(stashes.autostashed(self.clone, self.head, head, lagging))
        self.journal.follow_head(head, self._origins(moved, left_behind)).result()
        self.head = head
        self.suggestions |= moved
        self.user_moved = True


def _rows(origins: Mapping[bytes, str]) -> dict[bytes, Seen]:
    return {p: Seen(DELETED if oid == ABSENT else FILE, oid, b"") for p, oid in origins.items()}
