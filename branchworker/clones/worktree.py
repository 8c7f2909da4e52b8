"""Brings a clone's index and files up to HEAD after we have moved it."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from branchworker.admission import Threads, WorkClass
from branchworker.clones import index, lagging_notes, retraction, skip_marks, swap
from branchworker.clones.delivery import IN_USE, Delivery, left_out
from branchworker.clones.disk import Disk
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.staging_dir import Staging
from branchworker.clones.swap import NOTHING
from branchworker.clones.untracking import untracked_at
from branchworker.events.edits import ABSENT, DELETED, SUBMODULE
from branchworker.events.errors import BranchworkerError
from branchworker.events.text import to_text
from branchworker.folders.comparison import Source
from branchworker.folders.holds import secret_reason
from branchworker.folders.ignores import IGNORE_FILE
from branchworker.workers.commits.tree import Entry, Tree, differences
from branchworker.workers.journal.baseline import BaselineChange, Seen
from branchworker.workers.journal.pending import StoredEdit

_STAGED = (
    "it is outside the watched folder, and has staged changes. Commit them, and the remote's"
    " change is merged in"
)


class PullBlocked(BranchworkerError):
    pass


class Pull(NamedTuple):
    behind: dict[bytes, Seen]  # the rows that it needs
    untracked: set[bytes]  # files whose version leaves the branch, and stays on disk
    changed: int
    deleted: int


class WorkTree:
    """Every method needs the local branch's exclusive hold."""

    def __init__(self, local: LocalBranch, source: Source) -> None:
        self._local = local
        self._clone = local.clone
        self._source = source
        self._disk = Disk(local.clone, source.layout.watched)
        root, git_dir = local.clone.work_tree, local.clone.git_dir
        # Renames stay on one filesystem, and watchers of two subfolders stay apart.
        home = git_dir if root.stat().st_dev == git_dir.stat().st_dev else root
        self._name = hashlib.sha256(source.layout.scope).hexdigest()[:10]
        self._staging = Staging(home / f".branchworker-{self._name}", root)
        self._helper = Threads(1, "branchworker-staging")
        self._indexed: dict[bytes, Entry] = {}  # what the index was given for files that lag
        self._indexed_at: str | None = None  # while HEAD stays there, a poll leaves the index alone
        self._held: dict[bytes, str] = {}  # why they lag
        self._noted: lagging_notes.Laggards | None = None

    def holds(self) -> list[str]:
        """The files that could not be brought up to date, with the remedy. Needs no hold."""
        return [_explained(*it) for it in sorted(self._held.items())]

    def has_released_files(self) -> bool:
        """Whether a file that could not be replaced has been closed. Needs no hold."""
        waiting = (path for path, why in self._held.items() if why == IN_USE)
        return not all(swap.is_in_use(self._disk.root + path) for path in waiting)

    def outdated(self, edits: Collection[StoredEdit], work: WorkClass) -> set[bytes]:
        """The paths whose last edit is not what a look at the folder would find now."""
        files = {it.path: Entry(it.mode, it.oid) for it in edits if it.mode != SUBMODULE}
        changed = self._differing(files, work)
        with self._clone.objects() as objects:
            tree = Tree(objects, self._local.head)
            untracked = [path for path in files if tree.file(path) is None]
        return changed | left_out(self._source, files, untracked, work).keys()

    def let_go(self, edits: Iterable[StoredEdit], work: WorkClass) -> set[bytes]:
        """The files that these edits write, although they are ignored and not tracked."""
        local, edits = self._local, list(edits)
        written = [it for it in edits if it.mode != DELETED and not it.is_void]
        dropped = self._disk.reachable(it.path for it in written if it.path in local.dropped)
        source = self._source
        found = set(dropped) if source.tracked_only else source.ignores.ignored(dropped, work)
        new = [it.path for it in written if it.base == ABSENT]
        if new and any(path.endswith(IGNORE_FILE) for path in local.lagging()):
            found |= untracked_at(self._clone, local.head, new, work)  # by rules yet to arrive
        has_new_rules = any(it.path.endswith(IGNORE_FILE) for it in edits)
        if has_new_rules and (
            late := self._source.ignores.ignored(self._disk.reachable(new), work)
        ):
            forced = self._clone.git(["ls-files", "-z", "-ci", "--exclude-standard"], work).stdout
            found |= late - {*forced.split(b"\0"), self._source.layout.scope}
        return found

    def stage(self, new: Collection[bytes], commit: str | None, work: WorkClass) -> None:
        """Before HEAD has these files, or the user's Git would take them for deleted meanwhile."""
        if new:
            retraction.note_forced(self._local, self._source, set(new), work)
            with self._clone.objects() as objects:
                tree = Tree(objects, commit)
                entries = {path: entry for path in new if (entry := tree.file(path))}
            self._local.check_alone()
            index.restore_if_missing(self._local, work)
            index.set_entries(self._local, entries, work)

    def to_retract(self, unpublished: list[str], tip: str | None, work: WorkClass) -> set[bytes]:
        """Needs no hold."""
        return retraction.due(self._local, self._source, unpublished, tip, work)

    def foresee_retraction(self, tip: str | None, work: WorkClass) -> dict[bytes, str | None]:
        """Each with the reason why its file would then be held, if it would."""
        layout, root = self._source.layout, self._disk.root
        return {
            path: secret_reason(layout, path, f"it looks like {kind}")
            if kind and os.path.lexists(root + path)
            else None
            for path, kind in retraction.foreseen(self._local, self._source, tip, work).items()
        }

    def removed_secrets(self, edits: list[StoredEdit], work: WorkClass) -> dict[bytes, str]:
        """Those that a pull has taken off the branch since these changes to them were read."""
        local = self._local
        return retraction.removed_secrets(local, self._source, edits, local.head, work)

    def prepare_pull(self, head: str | None, retracted: set[bytes], work: WorkClass) -> Pull:
        local, layout = self._local, self._source.layout
        with self._clone.objects() as objects:
            changes = differences(objects, local.head, head)
        rows = local.journal.baseline_below(local.folder, b"")
        blobs = [after.oid for _, _, after in changes if after and after.mode != SUBMODULE]
        self._clone.fetch_missing(blobs, work)
        deleted = [path for path, _, after in changes if after is None]
        untracked = untracked_at(self._clone, head, deleted, work) | retracted.intersection(deleted)
        behind = {
            path: Seen(*(before or NOTHING), b"") for path, before, _ in changes if path not in rows
        }
        behind |= dict.fromkeys(untracked, Seen(*NOTHING, b""))
        # The upstream's version must not replace one that is about to be in no commit.
        rivalled = {path for path, _, after in changes if after and path in retracted}
        behind |= retraction.origins(local, rivalled)
        if layout.scope:  # before HEAD moves, for whoever watches the rest of the clone
            self._note(
                (self._noted or {})
                | {
                    path: (before or NOTHING, after or NOTHING)
                    for path, before, after in changes
                    if path in behind and not layout.covers(path)
                }
            )
        return Pull(
            behind,
            untracked | rivalled,
            len(changes) - len(untracked & retracted),
            len(deleted) - len(untracked),
        )

    def update(self, work: WorkClass, committed: Collection[bytes] = ()) -> None:
        """Safe to repeat, and it finishes what a crash cut short."""
        local = self._local
        self._staging.clear()
        index.restore_if_missing(local, work)
        if local.emptied:
            self._refill_index(work)
        with local.journal.snapshot() as snapshot:
            rows = snapshot.baseline_below(local.folder, b"")
            busy = local.busy(snapshot) if rows else set()
        if not rows and not committed:
            self._unshield(set(), work)
            self._report({}, {})
            return
        with self._clone.objects() as objects:
            tree = Tree(objects, local.head)
            wanted = {path: tree.file(path) or NOTHING for path in {*rows, *committed}}
        apart = {path for path, row in rows.items() if row[:2] != wanted[path]}
        behind = {path: Entry(*rows[path][:2]) for path in apart - busy}
        staged = self._staged_outside(behind, work)
        level = (rows.keys() - apart) - (busy - set(committed))
        lagging = {*behind, *(local.lagging() if busy else ()), *committed} - level - staged
        # Without its entry, a marked file would lose its mark and be published.
        lagging -= {path for path in behind.keys() & local.frozen if wanted[path] == NOTHING}
        # The index goes first: while it lags, any commit of the user's undoes the change.
        shielded = self._untracked_here(behind, wanted) - staged
        self._point_index({path: wanted[path] for path in lagging}, rows, shielded, work)
        delivery = Delivery(
            local, self._source, self._disk, self._staging, self._helper, wanted, work
        )
        delivery.held |= dict.fromkeys(staged, _STAGED)
        try:
            delivery.run({path: entry for path, entry in behind.items() if path not in staged})
        finally:  # a download that hangs must not leave the other files unfinished
            # Removing the old files takes longer than all that is left to do.
            cleared = self._helper.submit(self._staging.clear) if behind else None
            try:
                if delivery.arrived:
                    delivery.arrived -= self._disturbed(delivery.arrived, wanted, work)
                self._unshield(shielded - delivery.arrived, work)
                self._finish(wanted, level | delivery.arrived, busy, work)
            finally:
                if cleared is not None:
                    cleared.result()
        left = behind.keys() - delivery.arrived
        self._report(delivery.held, {path: (behind[path], wanted[path]) for path in left})

    def _disturbed(
        self, arrived: set[bytes], wanted: Mapping[bytes, Entry], work: WorkClass
    ) -> set[bytes]:
        """Those that a stash, made and popped meanwhile, may have put back as they were."""
        self._local.note_stashes(patient=True)
        if not self._clone.index_has_changed():
            return set()
        files = {path: wanted[path] for path in arrived if not self._clone.unfit(path)}
        changed = self._differing(files, work)
        self._local.suggestions |= changed
        return changed

    def _differing(self, entries: Mapping[bytes, Entry], work: WorkClass) -> set[bytes]:
        disk = self._disk
        files = {path: it for path, it in entries.items() if it.mode != SUBMODULE}
        prints, _ = disk.examine(files)
        return {
            path
            for path, stored in disk.as_stored(prints, work).items()
            if not any(disk.is_version(it, files[path]) for it in (stored, prints[path]))
        }

    def _refill_index(self, work: WorkClass) -> None:
        """Or the user's next commit deletes files that exist. `git add .` would do the same."""
        local = self._local
        present = self._disk.reachable(local.dropped)
        with self._clone.objects() as objects:
            tree = Tree(objects, local.head)
            kept = set(present) - self._source.ignores.ignored(present, work)
            entries = {path: entry for path in kept if (entry := tree.file(path))}
        index.set_entries(local, entries, work)
        local.emptied = False

    def _untracked_here(
        self, behind: Mapping[bytes, Entry], wanted: Mapping[bytes, Entry]
    ) -> set[bytes]:
        """New files whose names are taken on disk."""
        new = (path for path, old in behind.items() if old == NOTHING)
        files = self._disk.reachable(path for path in new if wanted[path].mode != SUBMODULE)
        taken = {path for path in files if os.path.lexists(self._disk.root + path)}
        return taken - self._local.frozen.keys()

    def _unshield(self, kept: set[bytes], work: WorkClass) -> None:
        local, noted = self._local, skip_marks.read(self._clone.git_dir)
        if over := noted - kept:
            with self._clone.objects() as objects:
                tree = Tree(objects, local.head)
                entries = {path: tree.file(path) or NOTHING for path in over}
            index.set_entries(local, entries, work)
            skip_marks.write(self._clone.git_dir, noted - over)

    def _point_index(
        self,
        entries: dict[bytes, Entry],
        rows: Collection[bytes],
        shielded: set[bytes],
        work: WorkClass,
    ) -> None:
        local = self._local
        if self._indexed_at != local.head:
            self._indexed, self._indexed_at = {}, local.head
        new = {path: it for path, it in entries.items() if self._indexed.get(path) != it}
        if shielded and not shielded <= (noted := skip_marks.read(self._clone.git_dir)):
            skip_marks.write(self._clone.git_dir, noted | shielded)  # before there is a mark
            new |= {path: entries[path] for path in shielded - noted}
        index.set_entries(local, new, work, shielded)
        self._indexed = {path: entry for path, entry in entries.items() if path in rows}

    def _finish(
        self, wanted: Mapping[bytes, Entry], paths: set[bytes], busy: set[bytes], work: WorkClass
    ) -> None:
        local = self._local
        unmarked = paths - local.frozen.keys()
        files = {
            path: wanted[path]
            for path in self._disk.reachable(unmarked)
            if wanted[path].mode not in (DELETED, SUBMODULE)
        }
        others = paths - files.keys() - self._indexed.keys()
        index.set_entries(local, {path: wanted[path] for path in others}, work)
        index.add_files(local, files, work)
        self._indexed = {path: it for path, it in self._indexed.items() if path not in paths}
        if done := paths - busy:
            local.journal.change_baseline(BaselineChange(local.folder, gone=done)).result()

    def _staged_outside(self, behind: Mapping[bytes, Entry], work: WorkClass) -> set[bytes]:
        """There the index may hold the only copy of a version, which no commit has had."""
        local, layout = self._local, self._source.layout
        if not layout.scope or not (outside := [it for it in behind if not layout.covers(it)]):
            return set()
        indexed = index.unlike_head(self._clone, work)
        staged = {path for path in outside if indexed.get(path, behind[path]) != behind[path]}
        with self._clone.objects() as objects:
            for tip in self._clone.recent_tips(local.ref) if staged else ():
                if tip != ABSENT and tip in objects:
                    tree = Tree(objects, tip)
                    staged = {it for it in staged if indexed[it] != (tree.file(it) or NOTHING)}
        return staged

    def _report(self, held: dict[bytes, str], left: lagging_notes.Laggards) -> None:
        told, self._held = self._held, held
        self._note(left)
        for path, why in sorted(held.items() - told.items()):
            self._local.tell(_explained(path, why))

    def _note(self, files: lagging_notes.Laggards) -> None:
        if files != self._noted:
            lagging_notes.write(lagging_notes.note_file(self._clone.git_dir, self._name), files)
            self._noted = files


def _explained(path: bytes, why: str) -> str:
    return f"{to_text(path)} cannot be brought up to date yet: {why}"
