"""Takes a fetched tip into a clone: its commits are replayed, and its files updated."""

import time
from typing import NamedTuple

from branchworker.admission import WorkClass
from branchworker.clones import folding, replay, unanswered
from branchworker.clones.conflict_notices import note_pulled, report_conflicts
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.rebasing import rebase
from branchworker.clones.recorder import builder_for
from branchworker.clones.remaking import Remaking
from branchworker.clones.replay import Standing
from branchworker.clones.upstream_branch import UpstreamBranch
from branchworker.clones.users_git import Overtaken
from branchworker.clones.worktree import WorkTree
from branchworker.events.notices import Pulled
from branchworker.events.text import listed, to_text
from branchworker.folders.ignored_later import MAY_LAND
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.submissions import Policy


class Integrated(NamedTuple):
    head: str | None
    state: Standing
    recorded_through: int  # the pending writes whose commits `head` has


class Integration:
    def __init__(
        self,
        local: LocalBranch,
        work_tree: WorkTree,
        remote: UpstreamBranch,
        policy: Policy,
        work: WorkClass,
    ) -> None:
        self._local = local
        self._clone = local.clone
        self._work_tree = work_tree
        self._remote = remote
        self._policy = policy
        self._work = work

    def run(self, remaking: Remaking | None) -> Integrated:
        """Put the unpublished commits on top of the upstream, and update the files."""
        local, work, tip = self._local, self._work, self._remote.tip
        with local.exclusive(work):
            if local.undone:  # the commit that restores it must go out with theirs
                raise Overtaken("a Git command is changing the clone", passing=True)
            through = local.recorded_through
            old, state = local.head, self._remote.standing(local.head)
            landed = self._landed_late(state)
            state = state._replace(unpublished=state.unpublished[len(landed) :])
            remakes = remaking is not None and remaking.is_due(state.unpublished)
            retracted = self.to_retract(state)
            rewrites = remakes or bool(retracted or landed)
            if not rewrites and (tip is None or not (state.behind or state.withdrawn)):
                return Integrated(old, state, through)
            if state.withdrawn:
                self._remote.check_rewind(old)
            renamed = self._folded_away(tip, state.unpublished) if tip else {}
            state = self._remote.standing(old) if renamed else state
            head, verdicts = rebase(
                local,
                tip,
                state,
                self._policy,
                work,
                retracted=retracted,
                remade=remaking,
                rewrites=rewrites,
            )
            pull = self._work_tree.prepare_pull(head, retracted, work)
            local.check_alone()
            # Before the move, after which a crash would leave a copy that nobody was told of.
            report_conflicts(local, self._policy, verdicts.values())
            if state.withdrawn and old is not None:
                self._back_up(old)
            attempt = Attempt(head, old, [])
            renamed |= landed | {was: verdict.commit for was, verdict in verdicts.items() if was}
            successors = {was: [{"commit": commit}] for was, commit in renamed.items()}
            local.move(
                attempt,
                "pull",
                work,
                behind=pull.behind,
                released=pull.untracked,
                replayed=successors,
            )
            if retracted:
                local.suggestions |= retracted
                said = f"Taken out of the unpushed commits, and kept here: {_names(retracted)}"
                local.tell(said + MAY_LAND if self._remote.unanswered.may_land_on(tip) else said)
            if names := _names(pull.untracked - retracted):
                local.tell(f"The remote now ignores {names}: kept here, and no longer synced")
            note_pulled(local, old, head, pull.behind)
            self._work_tree.update(work)
            if remaking is not None:
                remaking.finish(local)
            if pull.changed and tip:
                pulled = Pulled(*self._remote.origin, tip, pull.changed, pull.deleted)
                local.backlog.context.notifier.send(pulled)
            return Integrated(head, self._remote.standing(head), through)

    def to_retract(self, state: Standing) -> set[bytes]:
        if not state.unpublished:
            return set()
        return self._work_tree.to_retract(state.unpublished, self._remote.tip, self._work)

    def _landed_late(self, state: Standing) -> dict[str, str]:
        """Rewritten commits whose originals an unanswered push has brought after all."""
        tip, unpublished = self._remote.tip, state.unpublished
        if not (tip and unpublished and state.behind and self._remote.unanswered.exists()):
            return {}
        signs = builder_for(self._local, self._work).signing is not None
        with self._clone.objects() as objects:
            if state.withdrawn or replay.needs_merge(objects, unpublished, signs=signs):
                return {}
            return unanswered.originals(objects, tip, unpublished)

    def _folded_away(self, tip: str, unpublished: list[str]) -> dict[str, str | None]:
        """The local commits that an earlier fold stands for, each with the folded commit."""
        with self._clone.objects() as objects:
            if unpublished:
                self._remote.folds |= folding.landed(objects, tip, unpublished)
            return {
                commit: fold
                for last, fold in self._remote.folds.items()
                for commit in replay.history(objects, last, [tip])
            }

    def _back_up(self, head: str) -> None:
        moment = time.gmtime(self._local.backlog.context.clock.wall())
        ref = f"refs/branchworker/backup/{time.strftime('%Y%m%d-%H%M%S', moment)}-{head[:7]}"
        self._clone.git(["update-ref", ref, head], self._work)
        what = (
            "Commits that were refused are folded together, without the versions since replaced"
            if self._remote.folds
            else f"The remote's {self._remote.name} was rewound. The commits that it dropped"
            " are not published again"
        )
        self._local.tell(f"{what}; the old tip is kept as {ref}")


def _names(paths: set[bytes]) -> str:
    return listed([to_text(path) for path in sorted(paths)])
