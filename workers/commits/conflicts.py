"""What becomes of an edit that meets somebody else's change, under each policy."""

from collections.abc import Collection

from branchworker.events.edits import (
    ABSENT,
    FROM_FOLDER,
    PRUNED,
    REGULAR,
    SUBMODULE,
    UNSEEN,
    blob_id,
)
from branchworker.events.text import to_text
from branchworker.workers.commits.copies import Copies
from branchworker.workers.commits.draft import Draft
from branchworker.workers.commits.tree import Entry
from branchworker.workers.journal.overtaken import NO_BASE
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.merging.contents import Merge
from branchworker.workers.submissions import Kind

CHANGED = "changed on the branch since this edit was made"


class Conflicts:
    """Each call takes the edit, and the `place` of its file: its path, unless that was renamed."""

    def __init__(self, draft: Draft, copies: Copies) -> None:
        self._draft = draft
        self._copies = copies
        self._replaced: set[bytes] = set()  # by earlier writes, so nothing of others' is left there

    def note_written(self) -> None:
        draft = self._draft
        merged = {it.path for it in draft.verdict.conflicts if it.resolution == "merged"}
        self._replaced.update(path for path in draft.before if to_text(path) not in merged)

    def resolved(
        self, edit: StoredEdit, place: bytes, ours: Entry | None, current: Entry | None
    ) -> Entry | None:
        """What the place should hold, given all that others have done to it."""
        draft = self._draft
        path, base, found = edit.path, edit.base, current.oid if current else ABSENT
        if base == UNSEEN:
            if draft.tools.history.has_held(draft.branch, draft.plan.parent, path, edit.oid):
                draft.report(path, "kept_newer")
                return current
            if current is not None:
                draft.report(path, "overwritten")
        elif base not in (None, found) or (
            ours is None and place != path and place not in draft.sent_along
        ):
            return self._reconciled(edit, place, ours, current)
        elif place != path:
            draft.report(path, "merged", place)
        elif draft.write.kind is Kind.RESYNC and self._changed_by_others(path, found):
            if draft.write.policy.on_conflict == "refuse":
                raise draft.conflict(path, "was changed on the branch by another writer")
            draft.report(path, "overwritten")
        elif base is None and edit.expect is None and self._changed_by_others(path, found):
            draft.report(path, "overwritten")
        return ours

    def clear_way(self, edit: StoredEdit, place: bytes, *, on_directory: bool) -> None:
        """fast-import would drop a directory under a new file, or the reverse, without a word."""
        draft, policy = self._draft, self._draft.write.policy
        if on_directory:
            obstacle, files = place, list(draft.tree.files_below(place))
        elif (above := draft.tree.file_above(place)) and (entry := draft.tree.file(above)):
            obstacle, files = above, [(above, entry)]
        else:
            return
        if (
            not (policy.on_conflict == "overwrite" or self._keeps_both(edit))
            or not obstacle.startswith(policy.prefix)
            or any(entry.mode == SUBMODULE for _, entry in files)
        ):
            kind = "directory" if on_directory else "file"
            raise draft.conflict(edit.path, f"needs the place of the {kind} {to_text(obstacle)}")
        copy = None
        if self._keeps_both(edit):
            mark = blob_id(repr(sorted(files)).encode()) if on_directory else files[0][1].oid
            copy = self._copies.make(edit, obstacle, files, mark)
        for file, entry in files:
            draft.set(file, entry, None)
        draft.report(edit.path, "overwritten" if copy is None else "kept_both", copy)

    def has_base(self, edit: StoredEdit, *places: bytes) -> bool:
        """Whether its base is at hand, and is a version of its own file and nobody else's."""
        draft, base = self._draft, edit.base or ABSENT
        is_own = self._is_own_base(edit, {edit.path, *places})
        return is_own and draft.tools.blobs.require_base(draft.branch, edit.path, base)

    def _is_own_base(self, edit: StoredEdit, paths: Collection[bytes]) -> bool:
        if edit.flags & FROM_FOLDER:
            return True
        draft, base = self._draft, edit.base or ABSENT
        tools, seen = draft.tools, draft.tree_at(draft.last_seen)
        for path in paths:
            if (path, base) in draft.replaced or ((it := seen.file(path)) and it.oid == base):
                return True
        return any(tools.journal.knows_version(draft.branch, it, base) for it in paths) or any(
            tools.history.has_held(draft.branch, draft.plan.parent, it, base) for it in paths
        )

    def can_reconcile(self, edit: StoredEdit, place: bytes, theirs: Entry) -> bool:
        if self._keeps_both(edit) or edit.base in (edit.oid, theirs.oid):
            return True
        return {edit.mode, theirs.mode} <= {*REGULAR} and bool(
            self._merged(edit, place, theirs.oid)
        )

    def _reconciled(
        self, edit: StoredEdit, place: bytes, ours: Entry | None, theirs: Entry | None
    ) -> Entry | None:
        """Both sides moved on from the edit's base."""
        draft, path, policy = self._draft, edit.path, self._draft.write.policy.on_conflict
        both_files = ours and theirs and ours.mode in REGULAR and theirs.mode in REGULAR
        if edit.base == edit.oid:  # we changed the mode at most
            return Entry(ours.mode, theirs.oid) if ours and theirs and both_files else theirs
        if policy == "refuse":
            raise draft.conflict(path, CHANGED)
        is_submodule = theirs is not None and theirs.mode == SUBMODULE
        if policy == "overwrite" or (is_submodule and self._keeps_both(edit)):
            draft.report(path, "overwritten")
            return ours
        if ours is None or theirs is None:
            from_snapshot = draft.write.kind is Kind.RESYNC or edit.flags & PRUNED
            if not from_snapshot and not self._keeps_both(edit):
                fate = "deleted" if theirs is None else f"renamed to {to_text(place)}"
                reason = CHANGED if theirs and place == path else f"was {fate} on the branch"
                raise draft.conflict(path, reason)
            draft.report(path, "kept_edit", None if place == path else place)
            return ours or theirs
        if both_files and (oid := self._merged(edit, place, theirs.oid)):
            draft.report(path, "merged", None if place == path else place)
            return Entry(ours.mode, oid)
        if not self._keeps_both(edit):
            raise draft.conflict(path, f"{CHANGED}, and the two cannot be merged")
        copy = self._copies.make(edit, place, [(place, theirs)], theirs.oid)
        driver = draft.tools.merges.failed_drivers.get(self._merge_of(edit, place, theirs.oid))
        draft.report(path, "kept_both", copy, driver)
        return ours

    def _merged(self, edit: StoredEdit, place: bytes, published: str) -> str | None:
        draft, base = self._draft, edit.base or ABSENT
        blobs, merges = draft.tools.blobs, draft.tools.merges
        blobs.require(published)  # so that one fetch brings it with the base
        merge = self._merge_of(edit, place, published)
        if base != ABSENT:
            if not self._is_own_base(edit, {edit.path, place}):
                return None
            merges.ask(merge)  # now, so that no plan is needed between the fetch and the merge
            if not blobs.require_base(draft.branch, edit.path, base):
                return None
        return merges.result(merge)

    def _merge_of(self, edit: StoredEdit, place: bytes, published: str) -> Merge:
        scope = self._draft.scope_for(edit, place)
        return Merge(scope, place, edit.base or ABSENT, published, edit.oid)

    def _keeps_both(self, edit: StoredEdit) -> bool:
        """A caller can be told, and try again. A folder cannot."""
        policy = self._draft.write.policy.on_conflict
        return policy == "keep_both" or (policy == "merge" and bool(edit.flags & FROM_FOLDER))

    def _changed_by_others(self, path: bytes, found: str) -> bool:
        draft = self._draft
        if path in draft.before:
            return False
        if draft.substitutes.get((path, NO_BASE)) == found:
            return True
        if draft.last_seen is None or path in self._replaced:
            return False
        seen = draft.tree_at(draft.last_seen).file(path)
        return (seen.oid if seen else ABSENT) != found
