"""fast-import knows no filters, so content that has skipped git-crypt would be plaintext."""

from collections.abc import Callable

from branchworker.events.edits import FILTERED, FROM_FOLDER, IN_LFS, UNSEEN
from branchworker.events.paths import LFS_SETTINGS
from branchworker.workers.commits.draft import Draft, Refusal
from branchworker.workers.commits.tree import Entry
from branchworker.workers.journal.pending import StoredEdit


def check(draft: Draft, edit: StoredEdit, place: bytes) -> None:
    """Raises Refusal, or Later."""
    if place == LFS_SETTINGS and not edit.flags & FROM_FOLDER:
        raise Refusal(
            "tells Git LFS which server to send files and logins to;"
            " publish it from a folder or a clone"
        )
    if draft.write.origin is not None:
        _check_replayed(draft, edit, place)
    elif not edit.flags & (FILTERED | IN_LFS) and not draft.tools.attributes.on_disk:
        _check_unfiltered(draft, edit, place)


def on_branch(draft: Draft, path: bytes) -> str | None:
    """The filter of a path, as the branch is planned so far."""
    return draft.tools.attributes.filter_of(draft.rules_for(path), path)


def _check_unfiltered(draft: Draft, edit: StoredEdit, path: bytes) -> None:
    """The attributes before this write count too, unless a folder's owner has changed them."""
    name, write = on_branch(draft, path), draft.write
    if name is None and (edit.base == UNSEEN or not edit.flags & FROM_FOLDER):
        if draft.changes_attributes:
            name = _according_to(draft, draft.entry_before, path)
        elif write.filtered:
            name = write.filtered.get(path)
    if name is not None:
        draft.plan.filtered.setdefault(write.last, {})[path] = name
        raise Refusal(
            f"must go through the filter '{name}', as the branch's .gitattributes says;"
            " publish it from a folder or a clone that has this filter"
        )


def _check_replayed(draft: Draft, edit: StoredEdit, place: bytes) -> None:
    """A commit was filtered by the attributes of its day. Missing LFS gives nothing away."""
    name = on_branch(draft, place)
    if name in (None, "lfs"):
        return

    def as_committed(path: bytes) -> Entry | None:
        own = draft.own_attribute_files()
        return own[path] if path in own else draft.tree_at(draft.write.origin).entry(path)

    if name != _according_to(draft, as_committed, edit.path):
        raise Refusal(
            f"was committed without the filter '{name}' that the remote now gives it,"
            " and needs `git add --renormalize`"
        )


def _according_to(
    draft: Draft, entry_at: Callable[[bytes], Entry | None], path: bytes
) -> str | None:
    attributes = draft.tools.attributes
    return attributes.filter_of(attributes.rules_for(entry_at, path), path)
