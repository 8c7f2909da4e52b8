"""Files in our unpublished commits that must not leave the machine after all.

Their owner has ignored or excluded them since, or they are secrets that the upstream has removed
or that release 0.1.0 committed. The commits are replayed without them, and they stay on disk.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

import pygit2

from branchworker.admission import WorkClass
from branchworker.clones import lagging_notes, replay
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.swap import NOTHING
from branchworker.events.edits import ABSENT, DELETED, FILE, FILTERED, FROM_FOLDER, REGULAR
from branchworker.events.errors import BranchworkerError
from branchworker.events.text import listed, to_text
from branchworker.folders.comparison import Source
from branchworker.folders.descriptors import excerpt
from branchworker.folders.ignored_later import unwanted
from branchworker.folders.rename_guesses import former_names
from branchworker.folders.unjudged import kind_stored, secrets_among
from branchworker.workers.commits import credentials
from branchworker.workers.commits.tree import Tree, differences
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.repository import commit_at


def note_forced(local: LocalBranch, source: Source, new: set[bytes], work: WorkClass) -> None:
    """Before these new files are committed. What `git add --force` took is meant to go out."""
    if new:
        before = lagging_notes.read(_note(local)).keys()
        forced = (before - new) | source.ignores.ignored(new & local.added, work)
        if forced != before:
            lagging_notes.write(_note(local), dict.fromkeys(forced, (NOTHING, NOTHING)))


def own_commits(local: LocalBranch, unpublished: list[str]) -> dict[str, PendingWrite | None]:
    """Ours, and the copies that the user's rebase has made of them."""
    ours = local.own_commits()
    if others := set(unpublished) - ours.keys():
        with local.clone.objects() as objects:
            gone = (it for it in ours.keys() - set(unpublished) if it in objects)
            originals = {_likeness(objects, it): ours[it] for it in gone}
            ours |= {it: own for it in others if (own := originals.get(_likeness(objects, it)))}
    return ours


def due(
    local: LocalBranch, source: Source, unpublished: list[str], tip: str | None, work: WorkClass
) -> set[bytes]:
    """Those that only we have committed, and that the upstream's `tip` has no version of."""
    ours = own_commits(local, unpublished)
    writes = list(filter(None, map(ours.get, unpublished)))
    edits = [it for write in writes for it in write.edits if it.flags & FROM_FOLDER]
    bases = _bases(edits)
    with local.clone.objects() as objects:
        tree = Tree(objects, tip)
        written = [it for it in edits if it.mode != DELETED and not it.is_void]
        new = {it.path for it in written if bases[it.path] == ABSENT}
        new -= {it.path for it in written if (tree.file(it.path) or NOTHING).oid == it.oid}
    found = unwanted(source, new, work, forced=lagging_notes.read(_note(local)))
    found |= former_names(found, writes) & new if found else set()
    found.update(removed_secrets(local, source, edits, tip, work) if tip else ())
    found.update(unjudged_secrets(local, source, edits, tip, work))
    if not found:
        return found
    with local.clone.objects() as objects:
        authored = [(it in ours, _written_by(objects, it, found)) for it in unpublished]
    theirs = {path for is_ours, paths in authored if not is_ours for path in paths}
    return {path for _, paths in authored for path in paths} - theirs


def foreseen(
    local: LocalBranch, source: Source, tip: str | None, work: WorkClass
) -> dict[bytes, str | None]:
    """What a sync would take out, also of edits yet to be committed. A secret has its kind."""
    with local.clone.objects() as objects:
        unpublished = replay.history(objects, local.head, [tip] if tip else [])
    with local.journal.snapshot() as snapshot:
        edits, waiting = snapshot.edits_after(local.backlog.id, 0), local.unrecorded(snapshot)
    kinds = unjudged_secrets(local, source, edits, tip, work)
    paths = due(local, source, unpublished, tip, work)
    paths |= kinds.keys() & {it.path for it in waiting}
    new = {path for path, base in _bases(waiting).items() if base == ABSENT}
    paths |= unwanted(source, new, work, forced=local.added)
    return {path: kinds.get(path) for path in paths}


def unjudged_secrets(
    local: LocalBranch, source: Source, edits: list[StoredEdit], tip: str | None, work: WorkClass
) -> dict[bytes, str]:
    """Those that `tip` does not have in the open, each with its kind."""
    clone, root = local.clone, os.fsencode(local.clone.work_tree) + b"/"
    kinds: dict[str, str] = {}
    for edit, kind in secrets_among(local.journal, edits, root).items():
        with clone.objects() as objects:
            mode, oid = Tree(objects, tip).file(edit.path) or NOTHING
        if mode in REGULAR:
            clone.fetch_missing([oid], work)
            with clone.objects() as objects:
                published = objects[oid].read_raw()
            content, filtered = local.journal.content(edit.seq or 0), bool(edit.flags & FILTERED)
            if oid == edit.oid or credentials.is_exposed(
                root + edit.path, published, content, has_filters=filtered
            ):
                continue
        kinds[edit.oid] = kind
    # By content, since one that was renamed later has passed for being in HEAD already.
    found = {
        it.path: kinds[it.oid]
        for it in edits
        if it.oid in kinds
        and kind_stored(root + it.path, local.journal.content(it.seq or 0), it.flags)
    }
    allowed = source.ignores.allowed(found, work)
    return {path: kind for path, kind in found.items() if path not in allowed}


def removed_secrets(
    local: LocalBranch, source: Source, edits: list[StoredEdit], commit: str | None, work: WorkClass
) -> dict[bytes, str]:
    """Those that these edits change, and that `commit` no longer has in the open.

    Each comes with the version that the file is to derive from.
    """
    clone, bases = local.clone, _bases(edits)
    last = {it.path: it for it in edits if it.mode in REGULAR and not it.is_void}
    with clone.objects() as objects:
        tree = Tree(objects, commit)
        now = {path: tree.file(path) or NOTHING for path in last if bases[path] != ABSENT}
    root = os.fsencode(clone.work_tree) + b"/"
    found = {}
    for path, (mode, oid) in now.items():
        edit, file = last[path], root + path
        if oid in (bases[path], edit.oid) or edit.seq is None:
            continue
        if not credentials.kind_of_secret(file, content := local.journal.content(edit.seq)):
            continue
        if mode in REGULAR:
            filtered = bool(edit.flags & FILTERED)
            plain = excerpt(file, credentials.LARGEST + 1) if filtered else content
            if plain != content and credentials.is_concealed(plain, content):
                continue
            clone.fetch_missing([oid], work)
            with clone.objects() as objects:
                published = objects[oid].read_raw()
            if credentials.is_exposed(file, published, content, has_filters=filtered):
                continue
        found[path] = ABSENT if oid == ABSENT else bases[path]
    allowed = source.ignores.allowed(found, work)
    return {path: origin for path, origin in found.items() if path not in allowed}


def origins(local: LocalBranch, paths: set[bytes]) -> dict[bytes, Seen]:
    """What these files derived from before our commits, which are about to be undone."""
    writes = filter(None, local.own_commits().values()) if paths else ()
    bases = _bases([edit for write in writes for edit in write.edits if edit.path in paths])
    return {p: Seen(DELETED if oid == ABSENT else FILE, oid, b"") for p, oid in bases.items()}


def check_possible(
    objects: pygit2.Repository, unpublished: list[str], paths: set[bytes], *, signs: bool
) -> None:
    if replay.needs_merge(objects, unpublished, signs=signs):
        raise BranchworkerError(
            f"unpushed commits have {listed(sorted(map(to_text, paths)))}, now ignored, excluded or"
            " a secret that the remote lacks. Taking that out would lose a merge or a signature,"
            " so nothing is pushed: use `git rebase -i`, or publish it all with `git push`"
        )


def apply(
    paths: Collection[bytes],
    writes: Mapping[str, PendingWrite],
    ours: Mapping[str, PendingWrite | None],
) -> None:
    for commit, write in writes.items():
        kept = [edit for edit in write.edits if edit.path not in paths]
        if len(kept) < len(write.edits) and (own := ours.get(commit)) and not own.message:
            write.message = None  # it names the files
        write.edits = kept


def _bases(edits: list[StoredEdit]) -> dict[bytes, str]:
    return {it.path: it.base or ABSENT for it in reversed(edits) if not it.is_void}


def _likeness(objects: pygit2.Repository, commit_id: str) -> tuple[object, ...]:
    """What a rebase keeps. An amendment that adds a file makes the commit the user's."""
    commit = commit_at(objects, commit_id)
    changes = differences(objects, next(map(str, commit.parent_ids), None), commit_id)
    added = frozenset((path, after) for path, before, after in changes if not before)
    return replay.author_of(commit), commit.author.time, commit.raw_message, added


def _written_by(objects: pygit2.Repository, commit: str, paths: set[bytes]) -> set[bytes]:
    if replay.is_our_merge(objects, commit):
        return set()
    tree = Tree(objects, commit)
    parents = [Tree(objects, str(it)) for it in commit_at(objects, commit).parent_ids]
    return {
        path
        for path in paths
        if (entry := tree.file(path)) and all(it.file(path) != entry for it in parents)
    }


def _note(local: LocalBranch) -> Path:
    return local.journal.state_dir / f"forced-{local.folder}.json"
