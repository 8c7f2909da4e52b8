"""A window's edits, reduced to what is left of them and put in the order to apply them."""

from branchworker.events.edits import DELETED, FROM_FOLDER, KEEP_MODE, OUTDATED, REGULAR, UNSEEN
from branchworker.events.paths import ATTRIBUTES
from branchworker.workers.journal.pending import StoredEdit


def coalesce(edits: list[StoredEdit], *, strict_bases: bool = False) -> list[StoredEdit]:
    """The last write to a path wins, unless its base shows that it never saw the one before.

    An edit that has a condition to meet is always tried by itself. Deletions come first, so that a
    file can take a directory's place; then attribute files, which govern the rest of their commit.
    """

    def is_conditional(edit: StoredEdit) -> bool:
        strict = strict_bases and not edit.flags & FROM_FOLDER
        return edit.expect is not None or (strict and edit.base is not None)

    if len(edits) == 1:
        return edits
    latest: dict[bytes, StoredEdit] = {}
    earlier: dict[bytes, list[StoredEdit]] = {}
    for edit in edits:
        if (before := latest.get(edit.path)) is None:
            latest[edit.path] = edit
        elif (
            is_conditional(edit)
            or is_conditional(before)
            or (edit.flags | before.flags) & OUTDATED
            or edit.base not in (None, UNSEEN, before.oid)
        ):
            earlier.setdefault(edit.path, []).append(before)
            latest[edit.path] = edit
        elif edit.base == before.oid:
            latest[edit.path] = _on_top_of(before, edit, before.base)
        else:
            if not any(map(is_conditional, earlier.get(edit.path, ()))):
                earlier.pop(edit.path, None)
            latest[edit.path] = _on_top_of(before, edit, edit.base)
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
