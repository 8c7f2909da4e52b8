"""Levels a clone's branch with its upstream: push, and if that has moved, fetch and replay."""

import time

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.clones import deferring, folding, remaking, replay
from branchworker.clones.clone import FETCH
from branchworker.clones.conflicts import note_pulled, report_conflicts
from branchworker.clones.destination import Destination
from branchworker.clones.hooks import HookRefused
from branchworker.clones.ledger import Ledger, Overtaken
from branchworker.clones.local_secrets import LocalSecrets
from branchworker.clones.rebasing import rebase
from branchworker.clones.recorder import build_on, builder_for
from branchworker.clones.remaking import Remaking
from branchworker.clones.replay import Standing
from branchworker.clones.routing import Upstream
from branchworker.clones.sending import send
from branchworker.clones.worktree import WorkTree
from branchworker.events.errors import BranchworkerError
from branchworker.events.notices import Fetched, Pulled
from branchworker.events.outcomes import Commit
from branchworker.events.text import counted, listed, to_text
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.publishing.push import Update
from branchworker.workers.publishing.races import Races
from branchworker.workers.submissions import Policy


class UpstreamGone(BranchworkerError):
    pass


class Exchange:
    """One publication. It holds the clone only between network calls."""

    def __init__(
        self,
        ledger: Ledger,
        work_tree: WorkTree,
        upstream: Upstream,
        destination: Destination,
        secrets: LocalSecrets,
        policy: Policy,
        work: WorkClass,
        *,
        verify: bool,
    ) -> None:
        self._ledger = ledger
        self._clone = ledger.clone
        self._work_tree = work_tree
        self._upstream = upstream
        self._destination = destination
        self._secrets = secrets
        self._policy = policy._replace(prefix=b"")
        self._work = work
        self._verify = verify
        self._origin = (ledger.backlog.remote, upstream.branch)
        self._notify = ledger.backlog.context.notifier.send
        self.tip = self._clone.tip(upstream.tracking_ref)
        self.covered_through = 0  # the pending writes whose commits the upstream now has
        self.held: GitError | None = None  # why some files' commits stay behind
        self._once_seen = {*filter(None, [ledger.backlog.confirmed_tip])}
        self._seen_before_fetch: set[str] = set()
        self._redirected = destination.has_changed(upstream)  # nothing is known of its past
        self._remaking: Remaking | None = None
        self._folds: dict[str, str | None] = {}  # by local tip; None if nothing was left of it

    def run(
        self,
        head: str | None,
        recorded_through: int,
        *,
        built_on: str | None,
        made: list[str],
        fetch_first: bool,
    ) -> list[Commit]:
        """Return the commits that were pushed. `made` are those just put on top of `built_on`."""
        self.covered_through = recorded_through
        if made and built_on == self.tip:  # nothing to work out, which a save would wait for
            state = Standing(made, withdrawn=False, behind=False)
        else:
            state = self._standing(head)
        unknown = self.tip is None or self._destination.has_new_ref(self._upstream)
        doubtful = unknown or fetch_first or self._redirected or state.behind or state.withdrawn
        if not doubtful and (state.unpublished != made or self._ledger.has_leftovers):
            doubtful = bool(self._to_retract(state))  # only a fetch shows that no push took them
        pushed: list[str] = []
        races = Races()
        while True:
            if races.losses or doubtful or not state.unpublished:
                may_have_pushed = fetch_first or races.losses or not unknown
                self._fetch()
                if may_have_pushed and not self._redirected:
                    pushed += self._landed(state.unpublished)
                if self.tip is None and self._standing(head).withdrawn:
                    self._check_may_recreate()
                head, state = self._integrate()
            if head is None or not state.unpublished:
                break
            new = state.unpublished if self.tip else self._on_no_other_branch(head)
            if (rejection := self._push(head, state.unpublished)) is None:
                pushed += new
                break
            lost_race = isinstance(rejection, GitError) and rejection.kind is Failure.MOVED
            races.lose(rejection)
            if not (
                lost_race
                or self._may_remake(state.unpublished)
                or self._fold(state.unpublished, pushed)
            ):
                pushed += self._push_the_rest(new, rejection)
                break
        with self._clone.objects() as objects:
            return replay.described(objects, pushed, self._policy.target)

    def _standing(self, head: str | None) -> Standing:
        self._once_seen |= self._destination.former_tips(self._upstream)
        seen = {*self._folds, *(() if self._redirected else self._once_seen)}
        with self._clone.objects() as objects:
            return replay.standing(objects, head, self.tip, seen)

    def _to_retract(self, state: Standing) -> set[bytes]:
        if not state.unpublished:
            return set()
        return self._work_tree.to_retract(state.unpublished, self.tip, self._work)

    def _on_no_other_branch(self, head: str) -> list[str]:
        """What a push that creates the branch is said to have pushed: at least its tip."""
        upstream, others = self._upstream, []
        if upstream.is_fetched and not self._redirected:
            listing = ["for-each-ref", "--format=%(objectname)", f"refs/remotes/{upstream.remote}/"]
            others = self._clone.git(listing, self._work).stdout.decode().split()
        with self._clone.objects() as objects:
            return replay.history(objects, head, others) or [head]

    def _landed(self, unpublished: list[str]) -> list[str]:
        """Those that the upstream turns out to have, from a push whose reply was lost."""
        if self.tip is None or not unpublished:
            return []
        with self._clone.objects() as objects:
            lacking = set(replay.history(objects, unpublished[-1], [self.tip]))
        return [commit for commit in unpublished if commit not in lacking]

    def _check_may_recreate(self) -> None:
        """An empty remote is a new one. Anywhere else, somebody meant these commits to go."""
        remote, branch, link = self._upstream.remote, self._upstream.branch, self._upstream.fetch
        command = ["ls-remote", "--heads", "--", link.name]
        if self._clone.git(command, self._work, config=link.config, endpoint=link.endpoint).stdout:
            raise UpstreamGone(
                f"{branch} was deleted on {remote}, so commits stay in the clone."
                f" `git push {remote} HEAD:{branch}` brings it back with all its history"
            )
        self._redirected = True
        self._ledger.tell(f"The remote is empty, so all of {branch} is pushed again")

    def _check_nothing_dropped(self, head: str | None, tip: str) -> None:
        """A rewind and a new URL look alike. A wrong guess deletes files, or republishes them."""
        with self._clone.objects() as objects:
            ours = set(replay.standing(objects, head, tip, self._once_seen).unpublished)
            dropped = [it for it in replay.history(objects, head, [tip]) if it not in ours]
        if dropped:
            remote, branch = self._upstream.remote, self._upstream.branch
            raise UpstreamGone(
                f"{branch} on {remote} lacks {counted(len(dropped), 'commit')} that Git once saw"
                " there, so it has a new URL or was rewound. To publish what it lacks, run"
                f" `git merge --allow-unrelated-histories {tip[:12]} &&"
                f" git push {remote} HEAD:{branch}`; to drop that here too,"
                f" `git rebase --onto {tip[:12]} {dropped[-1][:12]}`"
            )

    def _fetch(self) -> None:
        upstream = self._upstream
        self._once_seen |= self._destination.former_tips(upstream)
        self._seen_before_fetch = set(self._once_seen)
        refspec = f"+refs/heads/{upstream.branch}:{upstream.tracking_ref}"
        result = self._clone.git(
            [*FETCH, "--", upstream.fetch.name, refspec],
            self._work,
            config=upstream.fetch.config,
            endpoint=upstream.endpoint,
            check=False,
        )
        if result.returncode != 0 and "couldn't find remote ref" not in result.stderr:
            raise result.error()
        self.tip = None if result.returncode else self._clone.tip(upstream.tracking_ref)
        self._notify(Fetched(*self._origin))

    def _push(self, head: str, commits: list[str]) -> GitError | HookRefused | None:
        """Return a definite no. If this raises, the push may have landed."""
        upstream, clone = self._upstream, self._clone
        if self.tip is None and not upstream.may_create:
            raise UpstreamGone(
                f"Git is set to push only branches that {upstream.remote} has, so commits stay in"
                f" the clone. `git push {upstream.remote} HEAD:{upstream.branch}` creates this one"
            )
        self._secrets.check(head, self.tip, self._work)
        update = Update(upstream.branch, self.tip, head)
        is_small = self._ledger.small_commits.issuperset(commits)
        rejection = send(
            clone, upstream, update, self._work, verify=self._verify, is_small=is_small
        )
        if rejection is None:
            self.tip = head
            self._ledger.small_commits.difference_update(commits)
            for ref in filter(None, (upstream.tracking_ref, upstream.users_ref)):
                if clone.tip(ref) != head:  # Git moves only what the remote's refspecs map
                    clone.git(["update-ref", ref, head], self._work)
        return rejection

    def _may_remake(self, unpublished: list[str]) -> bool:
        """Whether the user's settings have changed since these refused commits were made."""
        if self._remaking is not None:
            return False
        builder = builder_for(self._ledger, self._work)
        self._remaking = remaking.needed(self._ledger, builder, self._policy, unpublished)
        return self._remaking is not None

    def _fold(self, unpublished: list[str], pushed: list[str]) -> bool:
        """Whether the remote takes these commits as one. The user's own are never folded."""
        if not self._ledger.own_commits().keys() >= set(unpublished):
            return False
        with self._clone.objects() as objects:
            write = folding.folded(objects, self.tip, unpublished, self._policy)
        if write is None:
            return False
        commit = build_on(self._ledger, self.tip, [write], self._work).attempt.verdicts[0].commit
        if commit is None and self.tip is None:
            return False
        if commit is not None:
            if self._push(commit, [commit]) is not None:
                return False
            pushed.append(commit)
        self._folds[unpublished[-1]] = commit
        return True

    def _push_the_rest(self, commits: list[str], rejection: GitError | HookRefused) -> list[str]:
        """Push all but the files that the remote names, or else raise its rejection."""
        paths: set[bytes] = set()
        while isinstance(rejection, GitError) and rejection.kind is Failure.REFUSED:
            with self._clone.objects() as objects:
                named = deferring.blamed(objects, commits, self._policy, rejection)
            if not named - paths:
                break
            paths |= named
            with self._ledger.exclusive(self._work):
                ahead, withdrawn, behind = self._standing(self._ledger.head)
                if withdrawn or behind:  # the lease would let us push that over the upstream
                    break
                deferred = deferring.defer(self._ledger, ahead, paths, self._policy, self._work)
            if deferred is None:
                break
            free, waiting = deferred
            self.held, self.covered_through = deferring.held(rejection, waiting), 0
            commits = free if self.tip or not free else self._on_no_other_branch(free[-1])
            if not free or (another := self._push(free[-1], free)) is None:
                return commits
            rejection = another
        raise rejection

    def _integrate(self) -> tuple[str | None, Standing]:
        """Put the unpublished commits on top of the upstream, and update the files."""
        ledger, work = self._ledger, self._work
        with ledger.exclusive(work):
            if ledger.undone:  # the commit that restores it must go out with theirs
                raise Overtaken("a Git command is changing the clone", passing=True)
            self.covered_through = ledger.recorded_through
            old, state = ledger.head, self._standing(ledger.head)
            remakes = self._remaking is not None and self._remaking.is_due(state.unpublished)
            retracted = self._to_retract(state)
            rewrites = remakes or bool(retracted)
            if not rewrites and (self.tip is None or not (state.behind or state.withdrawn)):
                return old, state
            if state.withdrawn and self._once_seen - self._seen_before_fetch - {self.tip}:
                # It may be no rewind, but a push of the user's that overtook our fetch.
                raise Overtaken("a Git command is changing the clone", passing=True)
            if state.withdrawn and self.tip and self._destination.is_first:
                self._check_nothing_dropped(old, self.tip)
            renamed = self._folded_away(self.tip, state.unpublished) if self.tip else {}
            state = self._standing(old) if renamed else state
            head, verdicts = rebase(
                ledger,
                self.tip,
                state,
                self._policy,
                work,
                retracted=retracted,
                remade=self._remaking,
                rewrites=rewrites,
            )
            pull = self._work_tree.prepare_pull(head, retracted, work)
            ledger.check_alone()
            # Before the move, after which a crash would leave a copy that nobody was told of.
            report_conflicts(ledger, self._policy, verdicts.values())
            if state.withdrawn and old is not None:
                self._back_up(old)
            attempt = Attempt(head, old, [])
            renamed |= {was: verdict.commit for was, verdict in verdicts.items() if was}
            successors = {was: [{"commit": commit}] for was, commit in renamed.items()}
            ledger.move(
                attempt,
                "pull",
                work,
                behind=pull.behind,
                released=pull.untracked,
                replayed=successors,
            )
            if retracted:
                ledger.suggestions |= retracted
                ledger.tell(
                    f"Taken out of the unpushed commits, and kept here: {_names(retracted)}"
                )
            if names := _names(pull.untracked - retracted):
                ledger.tell(f"The remote now ignores {names}: kept here, and no longer synced")
            note_pulled(ledger, old, head, pull.behind)
            self._work_tree.update(work)
            if self._remaking is not None:
                self._remaking.finish(ledger)
            if pull.changed and self.tip:
                self._notify(Pulled(*self._origin, self.tip, pull.changed, pull.deleted))
            return head, self._standing(head)

    def _folded_away(self, tip: str, unpublished: list[str]) -> dict[str, str | None]:
        """The local commits that an earlier fold stands for, each with the folded commit."""
        with self._clone.objects() as objects:
            if unpublished:
                self._folds |= folding.landed(objects, tip, unpublished)
            return {
                commit: fold
                for last, fold in self._folds.items()
                for commit in replay.history(objects, last, [tip])
            }

    def _back_up(self, head: str) -> None:
        moment = time.gmtime(self._ledger.backlog.context.clock.wall())
        ref = f"refs/branchworker/backup/{time.strftime('%Y%m%d-%H%M%S', moment)}-{head[:7]}"
        self._clone.git(["update-ref", ref, head], self._work)
        what = (
            "Commits that were refused are folded together, without the versions since replaced"
            if self._folds
            else f"The remote's {self._upstream.branch} was rewound. The commits that it dropped"
            " are not published again"
        )
        self._ledger.tell(f"{what}; the old tip is kept as {ref}")


def _names(paths: set[bytes]) -> str:
    return listed([to_text(path) for path in sorted(paths)])
