"""A push from a clone, with its owner's hook, submodules and LFS files."""

import re

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.clones.clone import Clone
from branchworker.clones.hooks import HookRefused
from branchworker.clones.routing import Upstream
from branchworker.workers.publishing.push import Update, failure_of, push

_RECURSION = {"push.recursesubmodules", "submodule.recurse"}
_UNPUSHED_SUBMODULE = re.compile(r"not be found on any remote:\s+(.+)")


def send(
    clone: Clone,
    upstream: Upstream,
    update: Update,
    work: WorkClass,
    *,
    verify: bool,
    is_small: bool,
) -> GitError | HookRefused | None:
    """Return a definite no. If this raises, the push may have landed."""
    link = upstream.push
    options = [] if verify else ["--no-verify"]
    # Without progress, a long upload would pass for a hung one.
    config = {**link.config, "lfs.forceProgress": "true"}
    if (clone.work_tree / ".gitmodules").exists() and not _RECURSION & clone.config().keys():
        options.append("--recurse-submodules=check")  # for pointers that the user committed
    if is_small:  # the search costs more than it saves
        options.append("--no-thin")
        config["pack.window"] = "0"
    hook = clone.hook_text("pre-push")
    endpoint = link.endpoint.for_git_lfs() if hook else link.endpoint
    try:
        if not verify and "git lfs" in hook:
            command = ["lfs", "push", link.name, update.head]  # the skipped hook's other job
            sent = clone.git(command, work, config=config, endpoint=endpoint, check=False)
            if sent.returncode:
                raise failure_of(sent)
        (rejection,) = push(
            clone, link.name, endpoint, [update], work, options=options, config=config
        ).values()
    except GitError as error:
        if found := _UNPUSHED_SUBMODULE.search(error.stderr):
            raise HookRefused(
                f"one of your commits points to a commit of the submodule {found[1]} that is"
                " on no remote; run `git push` there"
            ) from None
        if error.kind is Failure.OTHER and verify and clone.has_hook("pre-push"):
            return HookRefused(
                f"the pre-push hook holds the push: {' '.join(error.detail.split())}."
                " Fix that, or use --no-verify"
            )
        if error.kind is Failure.REFUSED:
            return error
        raise
    return rejection
