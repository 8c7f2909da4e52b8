"""Decides what each pending write does to a branch: changes, conflicts and refusals.

An edit whose `expect` is not met is refused. One may also name its `base`: if the branch holds
something else by then, the target's policy decides. Without either, the last write wins, and what
it replaces of other people's is reported. Nothing here writes to the repository.
"""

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
    REGULAR,
    SUBMODULE,
    meets,
)
from branchworker.events.messages import Touched, render
from branchworker.events.text import to_text
from branchworker.workers.commits import credentials, filters
from branchworker.workers.commits.attributes import is_attribute_file
from branchworker.workers.commits.blobs import Later
from branchworker.workers.commits.changes import coalesce
from branchworker.workers.commits.conflicts import CHANGED, Conflicts
from branchworker.workers.commits.copies import Copies
from branchworker.workers.commits.crowds import find_crowds
from branchworker.workers.commits.draft import Draft, Refusal
from branchworker.workers.commits.following import Following
from branchworker.workers.commits.plan import PlannedCommit
from branchworker.workers.commits.tree import Entry
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.submissions import Kind

_OUTDATED = (
    "may be older than what the branch has now, or have been taken off it, as after a restored"
    " backup, a push whose reply was lost or a move; retry it to publish it all the same"
)


class Planner:
    """Where it lacks something it goes on, to note all else that it lacks. That plan is void."""

    def __init__(self, draft: Draft, committer: str, owner: int, *, directories: bool) -> None:
        self.is_void = False
        self._draft = draft
        self._committer = committer
        self._copies = Copies(draft, owner)
        self._conflicts = Conflicts(draft, self._copies)
        self._following = Following(draft, self._conflicts, directories=directories)
        self._unknown: set[bytes] = set()  # paths whose content depends on what is lacking

    def add(self, write: PendingWrite) -> None:
        self._draft.begin(write)
        self._copies.begin()
        sources = self._draft.tools.blobs.sources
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
        try:
            self._apply_all(*self._following.follow(edits))
        except Later:
            self.is_void = True
            self._unknown.update(edit.path for edit in edits)
        except Refusal as refusal:
            self._refuse_all(f"a renamed file {refusal}")

    def _apply_all(self, edits: list[StoredEdit], places: dict[bytes, bytes]) -> None:
        refused: set[int | None] = set()
        for edit in edits:
            try:
                if (place := places.get(edit.path, edit.path)) not in self._unknown:
                    self._apply(edit, place)
            except Later:
                self.is_void = True
                self._unknown.add(place)
            except Refusal as refusal:
                reason = f"{to_text(edit.path)} {refusal}"
                if not self._draft.write.divisible:
                    self._refuse_all(reason)
                    return
                self._refuse(edit, reason)
                refused.add(edit.seq)
        if refused:
            self._spare_rivals({edit.seq for edit in edits}, refused)
        self._copies.finish()
        self._finish()

    def _spare_rivals(self, tried: set[int | None], refused: set[int | None]) -> None:
        """Of rival edits to one path, some may have gone through.

        An edit that was not tried shares the fate of the later one that replaced it.
        """
        went_through: dict[bytes, bool] = {}
        for edit in reversed(self._draft.write.edits):
            if edit.seq is not None and to_text(edit.path) in self._draft.verdict.refused:
                if edit.seq in tried:
                    went_through[edit.path] = edit.seq not in refused
                if edit.flags & LANDED or went_through[edit.path]:
                    self._draft.verdict.spared.append(edit.seq)

    def _snapshot_edits(self) -> list[StoredEdit]:
        """A resync is fixed to what its first run changed, so a replay undoes nobody's work."""
        write, tree = self._draft.write, self._draft.tree
        wanted = {edit.path: edit for edit in write.edits}
        changed = write.first_run
        if changed is None:
            changed = self._draft.plan.first_runs[write.last] = {}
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
        elif self._draft.substitutes:
            # The first run may have found a file in place thanks to a write that is now refused.
            missed = [
                edit for edit in write.edits if self._draft.substitutes.get((edit.path, edit.oid))
            ]
            changed = {edit.path: edit.oid for edit in missed} | changed
        return [
            wanted[path]._replace(base=base)
            if path in wanted
            else StoredEdit(None, path, DELETED, ABSENT, base, 0, 0)
            for path, base in changed.items()
        ]

    def _apply(self, edit: StoredEdit, place: bytes) -> None:
        draft = self._draft
        current = draft.tree.entry(place)
        on_directory = current is not None and current.mode == DIRECTORY
        if on_directory:
            if edit.mode == DELETED and edit.base is None:
                raise Refusal("is a directory; delete its files, or resync with prune")
            current = None
        found = ABSENT if current is None else current.oid
        if edit.base not in (None, found) and (instead := draft.substitute(edit)):
            # A change of mode may have been refused with the version that a folder builds on.
            unsaid = KEEP_MODE if edit.flags & FROM_FOLDER else 0
            edit = edit._replace(base=instead, flags=edit.flags & ~unsaid)
        ours = None if edit.mode == DELETED else Entry(_mode_for(edit, current), edit.oid)
        # First, or a caller would hear that it failed and repeat what may have been published.
        if ours != current and (edit.flags & OUTDATED or draft.write.outdated):
            raise Refusal(_OUTDATED)
        self._check_conditions(edit, current)
        if ours == current:
            return
        if edit.oid != found:
            if edit.mode in REGULAR:
                filters.check(draft, edit, place)
            if (ours := self._conflicts.resolved(edit, place, ours, current)) == current:
                return
        if current is None:
            self._conflicts.clear_way(edit, place, on_directory=on_directory)
        elif edit.size > draft.plan.largest_rewrite:
            draft.plan.largest_rewrite = edit.size
        if edit.flags & IN_LFS:
            draft.plan.lfs_pointers.append(edit.oid)
            if edit.flags & FILTERED:
                draft.plan.lfs_stored.append(edit.oid)
        draft.set(place, current, ours)

    def _check_conditions(self, edit: StoredEdit, current: Entry | None) -> None:
        """Equal new bytes excuse neither: of two who add 1 to a counter, one must hear of it."""
        found = current.oid if current else ABSENT
        if edit.expect is not None and edit.flags & FROM_FOLDER:
            if not self._is_exposed(edit, current):
                raise Refusal("looks like a secret, and was removed from the branch meanwhile")
        elif edit.expect is not None and not meets(edit.expect, found):
            raise self._draft.conflict(edit.path, "is not the version that this edit expected")
        if (
            edit.base not in (None, found)
            and self._draft.write.policy.on_conflict == "refuse"
            and not edit.flags & FROM_FOLDER
            and self._draft.write.kind is not Kind.RESYNC  # whose bases are ours, not its caller's
        ):
            raise self._draft.conflict(edit.path, CHANGED)

    def _is_exposed(self, edit: StoredEdit, current: Entry | None) -> bool:
        """A folder's edit has a condition if it is of a secret that the branch had in the open."""
        if current is None or current.mode not in REGULAR:
            return False
        if current.oid in (edit.base, edit.oid):
            return True
        read, filtered = self._draft.tools.blobs.read, bool(edit.flags & FILTERED)
        return credentials.is_still_exposed(
            b"/" + edit.path, read(current.oid), read(edit.oid), has_filters=filtered
        )

    def _refuse(self, edit: StoredEdit, reason: str) -> None:
        current = self._draft.tree.file(edit.path)
        found = current.oid if current else ABSENT
        self._draft.verdict.refused[to_text(edit.path)] = (reason, found)
        if edit.has_substitute:
            base, substitutes = edit.made_from or found, self._draft.substitutes
            substitutes[edit.path, edit.oid] = substitutes.get((edit.path, base)) or base

    def _refuse_all(self, reason: str) -> None:
        self._draft.undo()
        verdict = self._draft.verdict
        verdict.conflicts = [c for c in verdict.conflicts if c.resolution == "refused"]
        for edit in self._draft.write.edits:
            self._refuse(edit, reason)
        for edit in self._snapshot_edits() if self._draft.write.prune else ():
            if edit.mode == DELETED and edit.base is not None:
                verdict.refused[to_text(edit.path)] = (reason, edit.base)
        if not verdict.refused:  # an empty write that changes nothing
            verdict.refused[to_text(self._draft.write.policy.prefix) or "."] = (reason, ABSENT)

    def _finish(self) -> None:
        write = self._draft.write
        deletions: list[tuple[bytes, Entry | None]] = []
        additions: list[tuple[bytes, Entry | None]] = []
        touched: list[Touched] = []
        for path, old in self._draft.before.items():
            new = self._draft.tree.file(path)
            if new is None and old is not None:
                deletions.append((path, None))
                touched.append(("Delete", path, old.oid))
            elif new is not None and new != old:
                additions.append((path, new))
                touched.append(("Add" if old is None else "Update", path, new.oid))
                if new.mode != SUBMODULE:
                    self._draft.tools.blobs.require(new.oid)
        if self._draft.last_seen is not None:
            self._conflicts.note_written()
        if not (touched or write.merged_parents or write.allow_empty):
            return
        author = write.author or self._committer
        moment = int(write.date.partition(" ")[0])
        policy = write.policy
        message = write.message or render(policy.template, touched, author, policy.target, moment)
        self._draft.verdict.subject = message.partition("\n")[0][:200]
        changes = deletions + additions
        earlier = (change for commit in self._draft.plan.commits for change in commit.changes)
        crowds = find_crowds(self._draft.tree, changes, earlier)
        self._draft.plan.commits.append(
            PlannedCommit(
                self._draft.verdict,
                author,
                write.date,
                message,
                changes,
                write.merged_parents,
                crowds,
            )
        )


def _mode_for(edit: StoredEdit, current: Entry | None) -> int:
    keeps = edit.flags & KEEP_MODE and current is not None and current.mode in REGULAR
    return current.mode if keeps and current else edit.mode
