"""A window's edits, reduced to what is left of them and put in the order to apply them."""

from branchworker.events.edits import DELETED, KEEP_MODE, REGULAR, UNSEEN
from branchworker.workers.commits.filters import ATTRIBUTES
from branchworker.workers.journal.pending import StoredEdit


def coalesce(edits: list[StoredEdit]) -> list[StoredEdit]:
    """The last write to a path wins, unless its base shows that it never saw the one before.

    Deletions come first, so that a file can take a directory's place; then attribute files,
    so that they govern the rest of their own commit.
    """
    if len(edits) == 1:
        return edits
    latest: dict[bytes, StoredEdit] = {}
    earlier: dict[bytes, list[StoredEdit]] = {}
    for edit in edits:
        if (before := latest.get(edit.path)) is None:
            latest[edit.path] = edit
        elif edit.base in (None, UNSEEN):
            earlier.pop(edit.path, None)
            latest[edit.path] = _on_top_of(before, edit, edit.base)
        elif edit.base == before.oid:
            latest[edit.path] = _on_top_of(before, edit, before.base)
        else:
            earlier.setdefault(edit.path, []).append(before)
            latest[edit.path] = edit
    ordered = sorted(latest.values(), key=_turn)
    if not earlier:
        return ordered
    return [edit for last in ordered for edit in (*earlier.get(last.path, ()), last)]


def _turn(edit: StoredEdit) -> int:
    return 0 if edit.mode == DELETED else 1 if edit.path.endswith(ATTRIBUTES) else 2


def _on_top_of(before: StoredEdit, edit: StoredEdit, base: str | None) -> StoredEdit:
    if edit.flags & KEEP_MODE and before.mode in REGULAR and not before.flags & KEEP_MODE:
        return edit._replace(base=base, mode=before.mode, flags=edit.flags & ~KEEP_MODE)
    return edit._replace(base=base)
