"""The ways past a refused push, in the order in which they are tried."""

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.clones import deferring, folding, remaking
from branchworker.clones.hooks import HookRefused
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.recorder import build_on, builder_for
from branchworker.clones.remaking import Remaking
from branchworker.clones.upstream_branch import UpstreamBranch
from branchworker.workers.submissions import Policy


class Workarounds:
    def __init__(
        self, local: LocalBranch, remote: UpstreamBranch, policy: Policy, work: WorkClass
    ) -> None:
        self._local = local
        self._clone = local.clone
        self._remote = remote
        self._policy = policy
        self._work = work
        self.remaking: Remaking | None = None  # for the next integration to carry out
        self.held: GitError | None = None  # why some files' commits stay behind

    def may_remake(self, unpublished: list[str]) -> bool:
        """Whether the user's settings have changed since these refused commits were made."""
        if self.remaking is not None:
            return False
        builder = builder_for(self._local, self._work)
        self.remaking = remaking.needed(self._local, builder, self._policy, unpublished)
        return self.remaking is not None

    def fold(self, unpublished: list[str], pushed: list[str]) -> bool:
        """Whether the remote takes these commits as one. The user's own are never folded."""
        if not self._local.own_commits().keys() >= set(unpublished):
            return False
        with self._clone.objects() as objects:
            write = folding.folded(objects, self._remote.tip, unpublished, self._policy)
        if write is None:
            return False
        commit = (
            build_on(self._local, self._remote.tip, [write], self._work).attempt.verdicts[0].commit
        )
        if commit is None and self._remote.tip is None:
            return False
        if commit is not None:
            if self._remote.push(commit, [commit]) is not None:
                return False
            pushed.append(commit)
        self._remote.folds[unpublished[-1]] = commit
        return True

    def push_the_rest(self, commits: list[str], rejection: GitError | HookRefused) -> list[str]:
        """Push all but the files that the remote names, or else raise its rejection."""
        paths: set[bytes] = set()
        while isinstance(rejection, GitError) and rejection.kind is Failure.REFUSED:
            with self._clone.objects() as objects:
                named = deferring.blamed(objects, commits, self._policy, rejection)
            if not named - paths:
                break
            paths |= named
            with self._local.exclusive(self._work):
                ahead, withdrawn, behind = self._remote.standing(self._local.head)
                if withdrawn or behind:  # the lease would let us push that over the upstream
                    break
                deferred = deferring.defer(self._local, ahead, paths, self._policy, self._work)
            if deferred is None:
                break
            free, waiting = deferred
            self.held = deferring.held(rejection, waiting)
            commits = (
                free if self._remote.tip or not free else self._remote.on_no_other_branch(free[-1])
            )
            if not free or (another := self._remote.push(free[-1], free)) is None:
                return commits
            rejection = another
        raise rejection
