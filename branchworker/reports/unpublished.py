"""What a target has accepted and the remote does not have yet, as patches."""

from typing import Literal

import pygit2

from branchworker.events.edits import ABSENT, DELETED, KEEP_MODE, SUBMODULE, UNSEEN
from branchworker.events.text import printable, to_text
from branchworker.reads.view import ANY_AGE, View
from branchworker.reports.shapes import FileDiff
from branchworker.workers.commits.tree import Entry, Tree, differences
from branchworker.workers.journal.catalog import TargetRecord
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.journal.queries import Queries

_LARGEST_PATCHED = 2**20
_PATCH_BUDGET = 16 * 2**20  # past it, files are listed without their patches


def files_of(
    view: View, record: TargetRecord, since: int, *, patches: bool
) -> tuple[list[FileDiff], list[str]]:
    """And the paths of a folder's older copies, which are not published."""
    paths = view.touched(record.policy.target, record.policy.prefix, since)
    if (local := view.source.local()) is not None:  # a clone's own commits are unpublished too
        tree = Tree(view.objects, published := view.source.published())
        paths.update(path for path, _, _ in differences(view.objects, published, local))
    elif paths:
        tree = view.tree
    pairs = ((tree.file(path), view.file(path, ANY_AGE)) for path in sorted(paths))
    changed = [(before, edit) for before, edit in pairs if _differs(before, edit)]
    older = _older_copies(view, [edit for _, edit in changed])
    changed = [(before, edit) for before, edit in changed if edit.path not in older]
    if patches:
        view.source.get_blobs({old.oid for old, _ in changed if old and old.mode != SUBMODULE})
    files, budget = [], _PATCH_BUDGET if patches else 0
    for before, edit in changed:
        patch = _patch(view.snapshot, view.objects, before, edit) if budget > 0 else ""
        budget -= len(patch)
        files.append(FileDiff(to_text(edit.path), _change(before, edit), patch))
    return files, sorted(map(to_text, older))


def _older_copies(view: View, edits: list[StoredEdit]) -> set[bytes]:
    unseen = [(edit.path, edit.oid) for edit in edits if edit.base == UNSEEN]
    tip = view.tip and view.tip.commit
    if not unseen or not tip:
        return set()
    return {path for path, _ in view.source.once_held(tip, unseen)}


def _change(before: Entry | None, edit: StoredEdit) -> Literal["added", "modified", "deleted"]:
    return "added" if before is None else "deleted" if edit.mode == DELETED else "modified"


def _differs(before: Entry | None, edit: StoredEdit) -> bool:
    mode, oid = before or (DELETED, ABSENT)
    return oid != edit.oid or (mode != edit.mode and not edit.flags & KEEP_MODE)


def _patch(
    snapshot: Queries, objects: pygit2.Repository, before: Entry | None, edit: StoredEdit
) -> str:
    name = printable(edit.path)
    too_large = f"{name} is too large to show\n"
    if edit.size > _LARGEST_PATCHED:
        return too_large
    old = _content(objects, before)
    if edit.mode == DELETED:
        new = None
    elif edit.seq is None or edit.mode == SUBMODULE:
        new = _content(objects, Entry(edit.mode, edit.oid))
    else:
        new = snapshot.content(edit.seq)
    if max(len(old or b""), len(new or b"")) > _LARGEST_PATCHED:
        return too_large
    patch = pygit2.Patch.create_from(old, new, old_as_path=name, new_as_path=name)
    return patch.data.decode(errors="replace")


def _content(objects: pygit2.Repository, entry: Entry | None) -> bytes | None:
    if entry is None:
        return None
    if entry.mode == SUBMODULE:
        return f"Subproject commit {entry.oid}\n".encode()
    return objects[entry.oid].peel(pygit2.Blob).data
