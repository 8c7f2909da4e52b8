"""Gets the other files past one that the remote refuses by name.

Our changes to that file move to the end of the branch, into commits of their own, and what comes
before them is pushed. The tip's tree stays the same, so no file is touched, and the held commits
go out like any others once the remote relents.
"""

from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

import pygit2

from branchworker.admission import GitError, WorkClass
from branchworker.clones import replay, undoing
from branchworker.clones.inseparable import with_companions
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.recorder import build_on, builder_for
from branchworker.events.edits import REGULAR
from branchworker.events.text import listed, to_text
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.publishing.lfs import naming_files
from branchworker.workers.publishing.refusals import blamed_paths
from branchworker.workers.repository import commit_at, has_object
from branchworker.workers.submissions import Policy

_LARGEST_POINTER = 1024


class FilesHeld(GitError):
    pass


class Deferred(NamedTuple):
    free: list[str]  # the commits that can go out
    paths: set[bytes]  # whose changes wait: the refused files, and what is inseparable from them


def held(refusal: GitError, paths: Set[bytes]) -> FilesHeld:
    names = listed(sorted(map(to_text, paths)))
    remedy = f"{refusal.remedy} Only the changes to {names} wait; other files are published."
    return FilesHeld(refusal.kind, refusal.detail, refusal.stderr, remedy=remedy)


def blamed(
    objects: pygit2.Repository, commits: list[str], policy: Policy, refusal: GitError
) -> set[bytes]:
    writes = list(replay.as_writes(objects, commits, policy).values())
    pointers = (
        (edit.path, objects[edit.oid].read_raw())
        for write in writes
        for edit in write.edits
        if edit.mode in REGULAR and has_object(objects, edit.oid)
        if objects.odb.read_header(edit.oid)[1] <= _LARGEST_POINTER
    )
    return blamed_paths(writes, naming_files(refusal, pointers))


def defer(
    local: LocalBranch, unpublished: list[str], named: Set[bytes], policy: Policy, work: WorkClass
) -> Deferred | None:
    """None if that is the user's to do.

    Needs the local branch's exclusive hold.
    """
    clone = local.clone
    with clone.objects() as objects:
        writes = replay.as_writes(objects, unpublished, policy)
    start = next((n for n, it in enumerate(unpublished) if _changes(writes.get(it), named)), None)
    if start is None:
        return None
    free, tail = unpublished[:start], unpublished[start:]
    signs = builder_for(local, work).signing is not None
    with clone.objects() as objects:
        if replay.needs_merge(objects, tail, signs=signs) or undoing.has_restoration(objects, tail):
            return None
    paths = with_companions(local, named, [writes[it] for it in tail], tail[-1], work)
    generated = _has_generated_message(local)
    if any(it not in generated and _changes(writes[it], paths) for it in tail):
        return None
    ahead: dict[str, PendingWrite] = {}
    behind: dict[str, PendingWrite] = {}
    for commit in tail:
        write = writes[commit]
        refused = [it for it in write.edits if it.path in paths]
        rest = [it for it in write.edits if it.path not in paths]
        if refused and rest and generated[commit]:
            write = replace(write, message=None)
        if rest or not refused:
            ahead[commit] = replace(write, edits=rest, origin=None)
        if refused:
            behind[commit] = replace(write, edits=refused, origin=None)
    if not ahead:
        return Deferred(free, paths)
    parent = writes[tail[0]].origin
    built = build_on(local, parent, [*ahead.values(), *behind.values()], work).attempt
    with clone.objects() as objects:  # as when a file has taken a directory's place
        if len({commit_at(objects, it or tail[-1]).tree_id for it in (built.head, tail[-1])}) > 1:
            return None
    if any(it.commit is None or it.conflicts or it.refused for it in built.verdicts):
        return None
    early = dict(zip(ahead, built.verdicts, strict=False))
    late = dict(zip(behind, built.verdicts[len(ahead) :], strict=True))
    successors: dict[str, list[dict[str, object]]] = {
        was: [{"commit": it.commit, "subject": it.subject}] for was, it in (early | late).items()
    }
    for was in early.keys() & late.keys():
        first, only = early[was], [to_text(it.path) for it in ahead[was].edits]
        part = {"commit": first.commit, "subject": first.subject, "only": only}
        successors[was].insert(0, {**part, "conflicts": [], "refused": {}, "spared": []})
    local.move(Attempt(built.head, tail[-1], []), "hold", work, replayed=successors)
    return Deferred([*free, *filter(None, (it.commit for it in early.values()))], paths)


def _changes(write: PendingWrite | None, paths: Set[bytes]) -> bool:
    return write is not None and any(edit.path in paths for edit in write.edits)


def _has_generated_message(local: LocalBranch) -> dict[str | None, bool]:
    """For each commit of ours. Such a message is made again, to name the right files."""
    branch = local.backlog.id
    is_edited = any(map(local.clone.has_hook, ("prepare-commit-msg", "commit-msg")))
    with local.journal.snapshot() as snapshot:
        saves = {
            it.last for it in snapshot.pending_writes(branch, local.recorded_through) if it.message
        }
        return {
            verdict.commit: not is_edited and verdict.last not in saves
            for attempt in snapshot.open_attempts(branch)
            for verdict in attempt.verdicts
        }
