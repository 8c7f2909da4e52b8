"""Levels a clone's branch with its upstream: push, and if that has moved, fetch and replay."""

from typing import NamedTuple

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.clones import replay
from branchworker.clones.integration import Integration
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.replay import Standing
from branchworker.clones.upstream_branch import UpstreamBranch
from branchworker.clones.workarounds import Workarounds
from branchworker.clones.worktree import WorkTree
from branchworker.events.outcomes import Commit
from branchworker.workers.publishing.races import Races
from branchworker.workers.submissions import Policy


class Exchanged(NamedTuple):
    commits: list[Commit]  # that were pushed
    covered_through: int  # the pending writes whose commits the upstream now has
    held: GitError | None  # why some files' commits stay behind


class Exchange:
    """One publication. It holds the clone only between network calls."""

    def __init__(
        self,
        local: LocalBranch,
        work_tree: WorkTree,
        remote: UpstreamBranch,
        policy: Policy,
        work: WorkClass,
    ) -> None:
        self._local = local
        self._remote = remote
        self._policy = policy._replace(prefix=b"")
        self._integration = Integration(local, work_tree, remote, self._policy, work)
        self._workarounds = Workarounds(local, remote, self._policy, work)

    def run(
        self,
        head: str | None,
        recorded_through: int,
        *,
        built_on: str | None,
        made: list[str],
        fetch_first: bool,
    ) -> Exchanged:
        """`made` are those just put on top of `built_on`."""
        remote, workarounds = self._remote, self._workarounds
        if made and built_on == remote.tip:  # nothing to work out, which a save would wait for
            state = Standing(made, withdrawn=False, behind=False)
        else:
            state = remote.standing(head)
        unknown = remote.is_unknown()
        doubtful = unknown or fetch_first or remote.is_redirected or state.behind or state.withdrawn
        if not doubtful and (state.unpublished != made or self._local.has_leftovers):
            # Only a fetch shows that no push took them.
            doubtful = bool(self._integration.to_retract(state))
        pushed: list[str] = []
        races = Races()
        while True:
            if races.losses or doubtful or not state.unpublished:
                may_have_pushed = fetch_first or races.losses or not unknown
                remote.fetch()
                if may_have_pushed and not remote.is_redirected:
                    pushed += remote.landed(state.unpublished)
                if remote.tip is None and remote.standing(head).withdrawn:
                    remote.check_may_recreate()
                head, state, recorded_through = self._integration.run(workarounds.remaking)
            if head is None or not state.unpublished:
                break
            new = state.unpublished if remote.tip else remote.on_no_other_branch(head)
            if (rejection := remote.push(head, state.unpublished)) is None:
                pushed += new
                break
            lost_race = isinstance(rejection, GitError) and rejection.kind is Failure.MOVED
            races.lose(rejection)
            if not (
                lost_race
                or workarounds.may_remake(state.unpublished)
                or workarounds.fold(state.unpublished, pushed)
            ):
                pushed += workarounds.push_the_rest(new, rejection)
                break
        with self._local.clone.objects() as objects:
            commits = replay.described(objects, pushed, self._policy.target)
        return Exchanged(commits, 0 if workarounds.held else recorded_through, workarounds.held)
