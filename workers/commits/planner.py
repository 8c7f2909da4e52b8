"""Decides what each pending write does to a branch: changes, conflicts and refusals.

An edit may name its `base`. If the branch holds something else by then, the target's policy
decides; without a base the last write wins. Nothing here writes to the repository.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from branchworker.events.edits import (
    ABSENT,
    DELETED,
    DIRECTORY,
    FILTERED,
    FROM_FOLDER,
    IN_LFS,
    KEEP_MODE,
    REGULAR,
    SUBMODULE,
    UNSEEN,
    blob_id,
)
from branchworker.events.messages import Touched, render
from branchworker.events.outcomes import Conflict, Resolution
from branchworker.events.paths import conflict_copy
from branchworker.events.text import to_text
from branchworker.workers.commits.blobs import Blobs
from branchworker.workers.commits.changes import coalesce
from branchworker.workers.commits.crowds import Crowd, find_crowds
from branchworker.workers.commits.filters import ATTRIBUTES, FilterCheck, Rules
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.overtaken import NO_BASE
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.journal.refused import Detours
from branchworker.workers.submissions import Kind

_WORTH_A_DELTA = 32 * 1024


class PlannedCommit(NamedTuple):
    verdict: Verdict
    author: str
    date: str
    message: str
    changes: list[tuple[bytes, Entry | None]]  # deletions first
    merged_parents: tuple[str, ...]
    crowds: list[Crowd]


@dataclass(slots=True)
class Plan:
    parent: str | None
    commits: list[PlannedCommit] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    first_runs: dict[int, dict[bytes, str]] = field(default_factory=dict)
    lfs_pointers: list[str] = field(default_factory=list)
    rewrites_large_file: bool = False


class _Refusal(Exception):
    pass


@dataclass(slots=True)
class Planner:
    branch: int
    tree: Tree
    last_seen: Tree | None  # the branch as it was before somebody else moved it
    detours: Detours
    blobs: Blobs
    filters: FilterCheck | None
    committer: str
    plan: Plan

    _write: PendingWrite = field(init=False)
    _verdict: Verdict = field(init=False)
    _before: dict[bytes, Entry | None] = field(init=False)
    _written: set[bytes] = field(default_factory=set)
    _rules: dict[bytes, Rules] = field(default_factory=dict)

    def add(self, write: PendingWrite) -> None:
        only = list({to_text(edit.path) for edit in write.edits}) if write.partial else None
        self._write, self._verdict, self._before = write, Verdict(write.last, only=only), {}
        self.plan.verdicts.append(self._verdict)
        sources = self.blobs.sources
        for edit in write.edits:
            if edit.seq is not None:
                sources[edit.oid] = edit.seq
        if write.refusal is not None:
            self._refuse_all(write.refusal)
            return
        edits = coalesce(self._snapshot_edits() if write.kind is Kind.RESYNC else write.edits)
        refused: set[int | None] = set()
        for edit in edits:
            try:
                self._apply(edit)
            except _Refusal as refusal:
                reason = f"{to_text(edit.path)} {refusal}"
                if not write.divisible:
                    self._refuse_all(reason)
                    return
                self._refuse(edit, reason)
                refused.add(edit.seq)
        if refused:
            self._spare_rivals({edit.seq for edit in edits}, refused)
        self._finish()

    def _spare_rivals(self, tried: set[int | None], refused: set[int | None]) -> None:
        """Of rival edits to one path, some may have gone through.

        An edit that was not tried shares the fate of the later one that replaced it.
        """
        went_through: dict[bytes, bool] = {}
        for edit in reversed(self._write.edits):
            if edit.seq is not None and to_text(edit.path) in self._verdict.refused:
                if edit.seq in tried:
                    went_through[edit.path] = edit.seq not in refused
                if went_through[edit.path]:
                    self._verdict.spared.append(edit.seq)

    def _snapshot_edits(self) -> list[StoredEdit]:
        """A resync is fixed to what its first run changed, so a replay undoes nobody's work."""
        write, tree = self._write, self.tree
        wanted = {edit.path: edit for edit in write.edits}
        changed = write.first_run
        if changed is None:
            changed = self.plan.first_runs[write.last] = {}
            for path, edit in wanted.items():
                current = tree.file(path)
                if current != (_mode_for(edit, current), edit.oid):
                    changed[path] = current.oid if current else ABSENT
            if write.prune:
                present = tree.files_below(write.policy.prefix.removesuffix(b"/"))
                changed |= {path: entry.oid for path, entry in present if path not in wanted}
        elif self.detours:
            # The first run may have found a file in place thanks to a write that is now refused.
            missed = [edit for edit in write.edits if self.detours.get((edit.path, edit.oid))]
            changed = {edit.path: edit.oid for edit in missed} | changed
        return [
            wanted[path]._replace(base=base)
            if path in wanted
            else StoredEdit(None, path, DELETED, ABSENT, base, 0, 0)
            for path, base in changed.items()
        ]

    def _apply(self, edit: StoredEdit) -> None:
        path, base = edit.path, edit.base
        current = self.tree.entry(path)
        on_directory = current is not None and current.mode == DIRECTORY
        if on_directory:
            if edit.mode == DELETED and base is None:
                raise _Refusal("is a directory; delete its files, or resync with prune")
            current = None
        found = ABSENT if current is None else current.oid
        if base is not None and base != found and (instead := self._detour(edit, base)):
            base = instead
            if edit.flags & FROM_FOLDER:  # a change of mode may have been refused with it
                edit = edit._replace(flags=edit.flags & ~KEEP_MODE)
        ours = None if edit.mode == DELETED else Entry(_mode_for(edit, current), edit.oid)
        if ours == current:
            return
        if edit.mode in REGULAR and not edit.flags & FILTERED and edit.oid != found:
            self._check_filter(path)
        if base == UNSEEN or (base is None and self._changed_by_others(path, current)):
            if found not in (ABSENT, edit.oid):
                self._report(path, "overwritten")
        elif base is not None and found not in (base, edit.oid):
            ours = self._reconcile(path, base, ours, current)
            if ours == current:
                return
        if current is None:
            self._clear_way(path, on_directory)
        elif edit.size > _WORTH_A_DELTA:
            self.plan.rewrites_large_file = True
        if edit.flags & IN_LFS:
            self.plan.lfs_pointers.append(edit.oid)
        self._set(path, current, ours)

    def _detour(self, edit: StoredEdit, base: str) -> str | None:
        """Anyone may claim that there was no file; only a folder builds on a refused deletion."""
        if base == ABSENT and not edit.flags & FROM_FOLDER:
            return None
        return self.detours.get((edit.path, base))

    def _reconcile(
        self, path: bytes, base: str, ours: Entry | None, theirs: Entry | None
    ) -> Entry | None:
        """Both sides moved on from `base`. Return what the path should hold."""
        both_files = ours and theirs and ours.mode in REGULAR and theirs.mode in REGULAR
        if base == (ours.oid if ours else ABSENT):  # we changed the mode at most
            return Entry(ours.mode, theirs.oid) if ours and theirs and both_files else theirs
        policy = self._write.policy.on_conflict
        if policy == "refuse":
            self._report(path, "refused")
            raise _Refusal("changed on the branch since this edit was made")
        if policy == "overwrite" or (theirs and theirs.mode == SUBMODULE):
            self._report(path, "overwritten")
            return ours
        if ours is None or theirs is None:
            self._report(path, "kept_edit")
            return ours or theirs
        mergeable = both_files and base != ABSENT
        if mergeable and (oid := self.blobs.merge(self.branch, path, base, ours.oid, theirs.oid)):
            self._report(path, "merged")
            return Entry(ours.mode, oid)
        copy = self._name_beside(path, theirs.oid, theirs)
        self._set(copy, self.tree.file(copy), theirs)
        self._report(path, "kept_both", copy)
        return ours

    def _clear_way(self, path: bytes, on_directory: bool) -> None:
        """fast-import would drop a directory under a new file, or the reverse, without a word."""
        if on_directory:
            obstacle, files = path, list(self.tree.files_below(path))
        elif (above := self.tree.file_above(path)) and (entry := self.tree.file(above)):
            obstacle, files = above, [(above, entry)]
        else:
            return
        policy = self._write.policy
        if (
            policy.on_conflict == "refuse"
            or not obstacle.startswith(policy.prefix)
            or any(entry.mode == SUBMODULE for _, entry in files)
        ):
            self._report(path, "refused")
            kind = "directory" if on_directory else "file"
            raise _Refusal(f"needs the place of the {kind} {to_text(obstacle)}")
        copy = None
        if policy.on_conflict == "merge":
            mark = blob_id(repr(sorted(files)).encode()) if on_directory else files[0][1].oid
            copy = self._name_beside(obstacle, mark, None)
        for file, entry in files:
            self._set(file, entry, None)
            if copy is not None:
                self._set(copy + file[len(obstacle) :], None, entry)
        self._report(path, "overwritten" if copy is None else "kept_both", copy)

    def _name_beside(self, path: bytes, oid: str, reusable: Entry | None) -> bytes:
        for digits in range(7, len(oid) + 1):
            copy = conflict_copy(path, oid[:digits])
            if self.tree.entry(copy) in (None, reusable):
                return copy
        raise _Refusal("has too many conflict copies beside it")

    def _check_filter(self, path: bytes) -> None:
        if self.filters is None:
            return
        directory = path.rpartition(b"/")[0]
        if (rules := self._rules.get(directory)) is None:
            rules = self._rules[directory] = self.filters.rules_for(self.tree, path)
        if rules and (name := self.filters.filter_of(rules, path)):
            raise _Refusal(
                f"must go through the filter '{name}', as the branch's .gitattributes says;"
                " publish it from a folder or a clone that has this filter"
            )

    def _changed_by_others(self, path: bytes, current: Entry | None) -> bool:
        if current is not None and self.detours.get((path, NO_BASE)) == current.oid:
            return True
        if self.last_seen is None or path in self._written or path in self._before:
            return False
        return self.last_seen.file(path) != current

    def _set(self, path: bytes, old: Entry | None, new: Entry | None) -> None:
        self._before.setdefault(path, old)
        if new is None:
            self.tree.remove(path)
        else:
            self.tree.put(path, new)
        if path.endswith(ATTRIBUTES):
            self._rules.clear()

    def _report(self, path: bytes, resolution: Resolution, copy: bytes | None = None) -> None:
        conflict = Conflict(to_text(path), resolution, to_text(copy) if copy else None)
        self._verdict.conflicts.append(conflict)

    def _refuse(self, edit: StoredEdit, reason: str) -> None:
        current = self.tree.file(edit.path)
        found = current.oid if current else ABSENT
        self._verdict.refused[to_text(edit.path)] = (reason, found)
        base = edit.base or found
        self.detours[edit.path, edit.oid] = self.detours.get((edit.path, base)) or base

    def _refuse_all(self, reason: str) -> None:
        """Take back what this write did, so that none of it enters the next author's commit."""
        for path in self._before:
            if self.tree.file(path) is not None:
                self.tree.remove(path)
        for path, entry in self._before.items():
            if entry is not None:
                self.tree.put(path, entry)
        self._rules.clear()
        verdict = self._verdict
        verdict.conflicts = [c for c in verdict.conflicts if c.resolution == "refused"]
        for edit in self._write.edits:
            self._refuse(edit, reason)
        for edit in self._snapshot_edits() if self._write.prune else ():
            if edit.mode == DELETED and edit.base is not None:
                verdict.refused[to_text(edit.path)] = (reason, edit.base)
        if not verdict.refused:  # an empty write that changes nothing
            verdict.refused[to_text(self._write.policy.prefix) or "."] = (reason, ABSENT)

    def _finish(self) -> None:
        write = self._write
        deletions: list[tuple[bytes, Entry | None]] = []
        additions: list[tuple[bytes, Entry | None]] = []
        touched: list[Touched] = []
        for path, old in self._before.items():
            new = self.tree.file(path)
            if new is None and old is not None:
                deletions.append((path, None))
                touched.append(("Delete", path, old.oid))
            elif new is not None and new != old:
                additions.append((path, new))
                touched.append(("Add" if old is None else "Update", path, new.oid))
                if new.mode != SUBMODULE:
                    self.blobs.require(new.oid)
        if self.last_seen is not None:
            self._written.update(self._before)
        if not (touched or write.merged_parents or write.allow_empty):
            return
        author = write.author or self.committer
        moment = int(write.date.partition(" ")[0])
        policy = write.policy
        message = write.message or render(policy.template, touched, author, policy.target, moment)
        self._verdict.subject = message.partition("\n")[0][:200]
        changes = deletions + additions
        earlier = (change for commit in self.plan.commits for change in commit.changes)
        crowds = find_crowds(self.tree, changes, earlier)
        self.plan.commits.append(
            PlannedCommit(
                self._verdict, author, write.date, message, changes, write.merged_parents, crowds
            )
        )


def _mode_for(edit: StoredEdit, current: Entry | None) -> int:
    keeps = edit.flags & KEEP_MODE and current is not None and current.mode in REGULAR
    return current.mode if keeps and current else edit.mode
