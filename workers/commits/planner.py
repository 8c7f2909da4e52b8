"""Decides what each pending write does to a branch: changes, conflicts and refusals.

An edit whose `expect` is not met is refused. One may also name its `base`: if the branch holds
something else by then, the target's policy decides. Without either, the last write wins, and what
it replaces of other people's is reported. Nothing here writes to the repository.
"""

from collections.abc import Callable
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
    LANDED,
    OUTDATED,
    PRUNED,
    REGULAR,
    SUBMODULE,
    UNSEEN,
    blob_id,
    meets,
)
from branchworker.events.messages import Touched, render
from branchworker.events.outcomes import Conflict, Resolution
from branchworker.events.paths import conflict_copy
from branchworker.events.text import to_text
from branchworker.workers.commits.blobs import Blobs
from branchworker.workers.commits.changes import coalesce
from branchworker.workers.commits.crowds import Crowd, find_crowds
from branchworker.workers.commits.filters import ATTRIBUTES, FilterCheck, Rules, is_attribute_file
from branchworker.workers.commits.history import History
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.overtaken import NO_BASE
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.journal.refused import Detours
from branchworker.workers.submissions import Kind

_WORTH_A_DELTA = 32 * 1024
_CHANGED = "changed on the branch since this edit was made"
_OUTDATED = (
    "may be older than what the branch has now, as after a restored backup, a rewritten push or a"
    " move; retry it to publish it all the same"
)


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
    filtered: dict[int, dict[bytes, str]] = field(default_factory=dict)  # by write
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
    history: History
    in_journal: Callable[[bytes, str], bool]  # whether it knows this version of a path
    committer: str
    plan: Plan

    _write: PendingWrite = field(init=False)
    _verdict: Verdict = field(init=False)
    _before: dict[bytes, Entry | None] = field(init=False)
    _replaced: set[tuple[bytes, str]] = field(default_factory=set)  # versions, by this plan
    _written: set[bytes] = field(default_factory=set)  # by its earlier writes
    _changes_attributes: bool = False  # this write
    _rules: dict[bytes, Rules] = field(default_factory=dict)

    def add(self, write: PendingWrite) -> None:
        only = list({to_text(edit.path) for edit in write.edits}) if write.partial else None
        self._write, self._verdict, self._before = write, Verdict(write.last, only=only), {}
        self._changes_attributes = False
        self.plan.verdicts.append(self._verdict)
        sources = self.blobs.sources
        for edit in write.edits:
            if edit.seq is not None:
                sources[edit.oid] = edit.seq
        if write.refusal is not None:
            self._refuse_all(write.refusal)
            return
        if write.kind is Kind.RESYNC:
            edits = coalesce(self._snapshot_edits())
        else:
            edits = [edit for edit in write.edits if not edit.flags & LANDED]
            edits = coalesce(edits, strict_bases=write.policy.on_conflict == "refuse")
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
                if edit.flags & LANDED or went_through[edit.path]:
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
                # Without its attribute files, the next write would skip a filter that encrypts.
                changed |= {
                    path: entry.oid
                    for path, entry in present
                    if path not in wanted and not is_attribute_file(path)
                }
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
        path = edit.path
        current = self.tree.entry(path)
        on_directory = current is not None and current.mode == DIRECTORY
        if on_directory:
            if edit.mode == DELETED and edit.base is None:
                raise _Refusal("is a directory; delete its files, or resync with prune")
            current = None
        found = ABSENT if current is None else current.oid
        if edit.base not in (None, found) and (instead := self._detour(edit)):
            # A change of mode may have been refused with the version that a folder builds on.
            unsaid = KEEP_MODE if edit.flags & FROM_FOLDER else 0
            edit = edit._replace(base=instead, flags=edit.flags & ~unsaid)
        self._check_conditions(edit, found)
        ours = None if edit.mode == DELETED else Entry(_mode_for(edit, current), edit.oid)
        if ours == current:
            return
        if edit.flags & OUTDATED or self._write.outdated:
            raise _Refusal(_OUTDATED)
        if edit.mode in REGULAR and not edit.flags & FILTERED and edit.oid != found:
            self._check_filter(edit)
        if edit.oid != found and (ours := self._resolved(edit, ours, current)) == current:
            return
        if current is None:
            self._clear_way(edit, on_directory)
        elif edit.size > _WORTH_A_DELTA:
            self.plan.rewrites_large_file = True
        if edit.flags & IN_LFS:
            self.plan.lfs_pointers.append(edit.oid)
        self._set(path, current, ours)

    def _check_conditions(self, edit: StoredEdit, found: str) -> None:
        """Equal new bytes excuse neither: of two who add 1 to a counter, one must hear of it."""
        if edit.expect is not None and not meets(edit.expect, found):
            raise self._conflict(edit.path, "is not the version that this edit expected")
        if (
            edit.base not in (None, found)
            and self._write.policy.on_conflict == "refuse"
            and not edit.flags & FROM_FOLDER
            and self._write.kind is not Kind.RESYNC  # whose bases are ours, not its caller's
        ):
            raise self._conflict(edit.path, _CHANGED)

    def _resolved(
        self, edit: StoredEdit, ours: Entry | None, current: Entry | None
    ) -> Entry | None:
        """What the path should hold, given all that others have done to it."""
        path, base, found = edit.path, edit.base, current.oid if current else ABSENT
        if base == UNSEEN:
            if self.history.has_held(self.branch, self.plan.parent, path, edit.oid):
                self._report(path, "kept_newer")
                return current
            if current is not None:
                self._report(path, "overwritten")
        elif base not in (None, found):
            return self._reconcile(edit, ours, current)
        elif self._write.kind is Kind.RESYNC and self._changed_by_others(path, found):
            if self._write.policy.on_conflict == "refuse":
                raise self._conflict(path, "was changed on the branch by another writer")
            self._report(path, "overwritten")
        elif base is None and edit.expect is None and self._changed_by_others(path, found):
            self._report(path, "overwritten")
        return ours

    def _detour(self, edit: StoredEdit) -> str | None:
        """Anyone may claim that there was no file; only a folder builds on a refused deletion."""
        if edit.base is None or (edit.base == ABSENT and not edit.flags & FROM_FOLDER):
            return None
        return self.detours.get((edit.path, edit.base))

    def _keeps_both(self, edit: StoredEdit) -> bool:
        """A caller can be told, and try again. A folder cannot."""
        policy = self._write.policy.on_conflict
        return policy == "keep_both" or (policy == "merge" and bool(edit.flags & FROM_FOLDER))

    def _is_own_version(self, edit: StoredEdit, base: str) -> bool:
        path = edit.path
        if edit.flags & FROM_FOLDER or (path, base) in self._replaced:
            return True
        if self.last_seen and (seen := self.last_seen.file(path)) and seen.oid == base:
            return True
        return self.in_journal(path, base) or self.history.has_held(
            self.branch, self.plan.parent, path, base
        )

    def _reconcile(
        self, edit: StoredEdit, ours: Entry | None, theirs: Entry | None
    ) -> Entry | None:
        """Both sides moved on from the edit's base. Return what the path should hold."""
        path, base = edit.path, edit.base or ABSENT
        both_files = ours and theirs and ours.mode in REGULAR and theirs.mode in REGULAR
        if base == edit.oid:  # we changed the mode at most
            return Entry(ours.mode, theirs.oid) if ours and theirs and both_files else theirs
        policy = self._write.policy.on_conflict
        if policy == "refuse":
            raise self._conflict(path, _CHANGED)
        if policy == "overwrite" or (
            theirs and theirs.mode == SUBMODULE and self._keeps_both(edit)
        ):
            self._report(path, "overwritten")
            return ours
        if ours is None or theirs is None:
            from_snapshot = self._write.kind is Kind.RESYNC or edit.flags & PRUNED
            if not from_snapshot and not self._keeps_both(edit):
                raise self._conflict(path, _CHANGED if theirs else "was deleted on the branch")
            self._report(path, "kept_edit")
            return ours or theirs
        mergeable = both_files and base != ABSENT and self._is_own_version(edit, base)
        if mergeable and (oid := self.blobs.merge(self.branch, path, base, ours.oid, theirs.oid)):
            self._report(path, "merged")
            return Entry(ours.mode, oid)
        if not self._keeps_both(edit):
            raise self._conflict(path, f"{_CHANGED}, and the two cannot be merged")
        copy = self._name_beside(path, theirs.oid, theirs)
        self._set(copy, self.tree.file(copy), theirs)
        self._report(path, "kept_both", copy)
        return ours

    def _clear_way(self, edit: StoredEdit, on_directory: bool) -> None:
        """fast-import would drop a directory under a new file, or the reverse, without a word."""
        path = edit.path
        if on_directory:
            obstacle, files = path, list(self.tree.files_below(path))
        elif (above := self.tree.file_above(path)) and (entry := self.tree.file(above)):
            obstacle, files = above, [(above, entry)]
        else:
            return
        policy = self._write.policy
        if (
            not (policy.on_conflict == "overwrite" or self._keeps_both(edit))
            or not obstacle.startswith(policy.prefix)
            or any(entry.mode == SUBMODULE for _, entry in files)
        ):
            kind = "directory" if on_directory else "file"
            raise self._conflict(path, f"needs the place of the {kind} {to_text(obstacle)}")
        copy = None
        if self._keeps_both(edit):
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

    def _check_filter(self, edit: StoredEdit) -> None:
        """The attributes before this write count too, unless a folder's owner has changed them."""
        if (filters := self.filters) is None:
            return
        path, write = edit.path, self._write
        directory = path.rpartition(b"/")[0]
        if (rules := self._rules.get(directory)) is None:
            rules = self._rules[directory] = filters.rules_for(self.tree.entry, path)
        name = filters.filter_of(rules, path) if rules else None
        if name is None and (edit.base == UNSEEN or not edit.flags & FROM_FOLDER):
            if self._changes_attributes and (rules := filters.rules_for(self._entry_before, path)):
                name = filters.filter_of(rules, path)
            elif write.filtered:
                name = write.filtered.get(path)
        if name is not None:
            self.plan.filtered.setdefault(write.last, {})[path] = name
            raise _Refusal(
                f"must go through the filter '{name}', as the branch's .gitattributes says;"
                " publish it from a folder or a clone that has this filter"
            )

    def _entry_before(self, path: bytes) -> Entry | None:
        return self._before[path] if path in self._before else self.tree.entry(path)

    def _changed_by_others(self, path: bytes, found: str) -> bool:
        if path in self._before:
            return False
        if self.detours.get((path, NO_BASE)) == found:
            return True
        if self.last_seen is None or path in self._written:
            return False
        return (seen.oid if (seen := self.last_seen.file(path)) else ABSENT) != found

    def _set(self, path: bytes, old: Entry | None, new: Entry | None) -> None:
        self._before.setdefault(path, old)
        if old is not None:
            self._replaced.add((path, old.oid))
        if new is None:
            self.tree.remove(path)
        else:
            self.tree.put(path, new)
        if path.endswith(ATTRIBUTES):
            self._rules.clear()
            self._changes_attributes = True

    def _conflict(self, path: bytes, reason: str) -> _Refusal:
        self._report(path, "refused")
        return _Refusal(reason)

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
