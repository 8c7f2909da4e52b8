"""What a target has accepted and the remote does not have yet, as patches."""

from sqlite3 import Connection

import pygit2

from branchworker.events.edits import ABSENT, DELETED, KEEP_MODE, SUBMODULE
from branchworker.events.text import printable, to_text
from branchworker.reports.shapes import FileDiff
from branchworker.reports.views import View
from branchworker.workers.commits.tree import Entry, Tree, differences
from branchworker.workers.journal import pending
from branchworker.workers.journal.catalog import TargetRecord
from branchworker.workers.journal.pending import StoredEdit

_LARGEST_PATCHED = 2**20
_PATCH_BUDGET = 16 * 2**20  # past it, files are listed without their patches


def files_of(db: Connection, view: View, record: TargetRecord, *, patches: bool) -> list[FileDiff]:
    work = pending.of_target(db, record.branch, record.policy.target)
    local = view.local()
    if not work and local is None:
        return []
    tip = view.published()
    with view.repository.objects() as objects:
        tree = Tree(objects, tip)
        wanted = {
            path: _as_edit(path, after)
            for path, _, after in (differences(objects, tip, local) if local else ())
        }
        for prunes, edits in work:
            if prunes:
                present = tree.files_below(record.policy.prefix.removesuffix(b"/"))
                wanted = {path: _as_edit(path, None) for path, _ in present}
            wanted |= {edit.path: edit for edit in edits if not edit.is_void}
        pairs = [(tree.file(path), edit) for path, edit in sorted(wanted.items())]
        changed = [(before, edit) for before, edit in pairs if _differs(before, edit)]
        if patches:
            view.get_blobs({old.oid for old, _ in changed if old and old.mode != SUBMODULE})
        files, budget = [], _PATCH_BUDGET if patches else 0
        for before, edit in changed:
            patch = _patch(db, objects, before, edit) if budget > 0 else ""
            budget -= len(patch)
            files.append(
                FileDiff(
                    to_text(edit.path),
                    "added"
                    if before is None
                    else "deleted"
                    if edit.mode == DELETED
                    else "modified",
                    patch,
                )
            )
        return files


def _as_edit(path: bytes, entry: Entry | None) -> StoredEdit:
    return StoredEdit(None, path, *(entry or (DELETED, ABSENT)), None, 0, 0)


def _differs(before: Entry | None, edit: StoredEdit) -> bool:
    mode, oid = before or (DELETED, ABSENT)
    return oid != edit.oid or (mode != edit.mode and not edit.flags & KEEP_MODE)


def _patch(
    db: Connection, objects: pygit2.Repository, before: Entry | None, edit: StoredEdit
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
        new = pending.content(db, edit.seq)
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
