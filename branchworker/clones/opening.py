"""Puts together the worker and the folder of a clone."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from branchworker.admission import Endpoint, WorkClass
from branchworker.clones.clone import Clone
from branchworker.clones.clone_actor import CloneActor
from branchworker.clones.head_baseline import CloneBaseline
from branchworker.clones.known_upstream import Destination
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.local_secrets import LocalSecrets
from branchworker.clones.publisher import ClonePublisher
from branchworker.clones.worktree import WorkTree
from branchworker.events.errors import InvalidInput
from branchworker.folders.folder import Folder
from branchworker.folders.setup import FolderSetup
from branchworker.registry import Registry
from branchworker.settings import FolderOptions
from branchworker.workers.backlog import Backlog
from branchworker.workers.branch import Branch
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.submissions import Policy


class CloneWorker(NamedTuple):
    worker: Branch
    policy: Policy
    folder: Folder


def own_remote(clone: Clone, remote: str) -> str | None:
    """The clone's name for this remote, which may be given by name or by URL."""
    if remote in clone.remotes():
        return remote
    canonical = Endpoint.parse(remote).canonical
    return next((name for name, it in clone.addresses() if it.canonical == canonical), None)


def check_is_part_of(clone: Clone, watched: Path) -> None:
    """A folder that merely lies inside some repository is not meant to be committed there."""
    if watched == clone.work_tree:
        return
    pathspec = f":(literal){watched.relative_to(clone.work_tree)}"
    if not clone.git(["ls-files", "-z", "--", pathspec], WorkClass.LIFECYCLE).stdout:
        raise InvalidInput(
            f"{watched} is inside the repository at {clone.work_tree}, which tracks nothing there."
            " Either `git add` a file of it to commit it to that repository, or give --remote URL"
            " to publish it elsewhere, or `git init` it to make it a repository of its own"
        )


def branch_to_follow(clone: Clone, journal: JournalReader) -> str:
    """A restart does not abandon the branch on which the last run left edits unpublished."""
    with journal.snapshot() as snapshot:
        unfinished = [
            it.name
            for it in snapshot.branches_with_work()
            if it.is_clone and it.settings["work_tree"] == os.fspath(clone.work_tree)
        ]
    current = clone.own_branch()
    if current in unfinished:
        return current
    return next((name for name in unfinished if clone.tip(f"refs/heads/{name}")), current)


def open_clone(
    registry: Registry,
    folders: FolderSetup,
    watched: Path,
    draft: Policy,
    options: FolderOptions,
    *,
    remote: str | None,
    verify: bool,
) -> CloneWorker:
    clone = Clone.containing(watched, registry.context.stopping)
    if clone is None:
        raise InvalidInput(f"{watched} is not in a Git clone")
    if draft.on_conflict == "refuse":
        raise InvalidInput("a clone cannot refuse its own commits; use merge or overwrite")
    clone.check_supported()
    check_is_part_of(clone, watched)
    if remote is not None and remote not in clone.remotes():
        raise InvalidInput(f"the clone has no remote named {remote!r}")
    name = branch_to_follow(clone, registry.context.journal)
    upstream = clone.upstream(name, remote)
    local_remotes = [Path(it.url) for _, it in clone.addresses() if it.is_local]
    private = [path for path in local_remotes if not watched.is_relative_to(path)]
    layout = folders.layout(watched, private, clone.work_tree)
    source = folders.source(layout, clone, b"", options, in_clone=True)
    destination = Destination(clone, registry.context.journal, name, remote)
    settings = destination.settings(upstream)
    registry.check_is_vacant(clone.work_tree, name)
    with ExitStack() as undo:
        claim = undo.enter_context(folders.claim(watched, clone.work_tree, name))
        if not registry.context.withholding.is_set():
            part = watched.relative_to(clone.work_tree)
            claim.take(clone.git_dir, [part])
            for above in part.parents:  # parts that do not overlap may have a watcher each
                claim.take(clone.git_dir, [above], shared=True)
        branch, policy = registry.register_clone(clone.work_tree, name, settings, draft)
        undo.callback(registry.context.journal.leave, branch.id, policy.target, forget=False)
        backlog = Backlog(registry.context, branch, settings["url"])
        record = folders.register(layout, backlog.id, policy)
        local = LocalBranch(clone, backlog, record.id, policy.target)
        work_tree, secrets = WorkTree(local, source), LocalSecrets(clone, source)
        publisher = ClonePublisher(
            local, work_tree, destination, secrets, policy, remote=remote, verify=verify
        )
        actor = CloneActor(publisher, folders.scheduler)
        worker = actor.branch = Branch(backlog, actor)
        registry.add_clone(clone.work_tree, worker, policy)
        base = CloneBaseline(local, actor, worker, source)
        folder = folders.start(source, base, record, worker, policy, claim, options)
        undo.pop_all()
    return CloneWorker(worker, policy, folder)
