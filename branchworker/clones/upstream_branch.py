"""The upstream's branch during one exchange: what is known of it, fetches and pushes."""

from branchworker.admission import GitError, WorkClass
from branchworker.clones import replay
from branchworker.clones.clone import FETCH
from branchworker.clones.hooks import HookRefused
from branchworker.clones.known_upstream import Destination
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.local_secrets import LocalSecrets
from branchworker.clones.replay import Standing
from branchworker.clones.routing import Upstream
from branchworker.clones.sending import send
from branchworker.clones.unanswered import UnansweredPush
from branchworker.clones.users_git import Overtaken
from branchworker.events.errors import BranchworkerError
from branchworker.events.notices import Fetched
from branchworker.events.text import counted
from branchworker.workers.publishing.push import Update


class UpstreamGone(BranchworkerError):
    pass


class UpstreamBranch:
    def __init__(
        self,
        local: LocalBranch,
        upstream: Upstream,
        destination: Destination,
        secrets: LocalSecrets,
        work: WorkClass,
        *,
        verify: bool,
    ) -> None:
        self._local = local
        self._clone = local.clone
        self._upstream = upstream
        self._destination = destination
        self._secrets = secrets
        self._work = work
        self._verify = verify
        self.origin = (local.backlog.remote, upstream.branch)  # for notices
        self.tip = self._clone.tip(upstream.tracking_ref)
        self.is_redirected = destination.has_changed(upstream)  # nothing is known of its past
        self.folds: dict[str, str | None] = {}  # by local tip; None if nothing was left of it
        self.unanswered = UnansweredPush(local.journal.state_dir / f"unanswered-{local.folder}")
        self._once_seen = {*filter(None, [local.backlog.confirmed_tip])}
        self._seen_before_fetch: set[str] = set()

    @property
    def name(self) -> str:
        return self._upstream.branch

    def is_unknown(self) -> bool:
        return self.tip is None or self._destination.has_new_ref(self._upstream)

    def standing(self, head: str | None) -> Standing:
        self._once_seen |= self._destination.former_tips(self._upstream)
        seen = {*self.folds, *(() if self.is_redirected else self._once_seen)}
        with self._clone.objects() as objects:
            return replay.standing(objects, head, self.tip, seen)

    def fetch(self) -> None:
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
        self._local.backlog.context.notifier.send(Fetched(*self.origin))

    def push(self, head: str, commits: list[str]) -> GitError | HookRefused | None:
        """Return a definite no. If this raises, the push may have landed."""
        upstream, clone = self._upstream, self._clone
        if self.tip is None and not upstream.may_create:
            raise UpstreamGone(
                f"Git is set to push only branches that {upstream.remote} has, so commits stay in"
                f" the clone. `git push {upstream.remote} HEAD:{upstream.branch}` creates this one"
            )
        self._secrets.check(head, self.tip, self._work)
        update = Update(upstream.branch, self.tip, head)
        is_small = self._local.small_commits.issuperset(commits)
        with self.unanswered.pushing(self.tip):
            rejection = send(
                clone, upstream, update, self._work, verify=self._verify, is_small=is_small
            )
        if rejection is None:
            self.tip = head
            self._local.small_commits.difference_update(commits)
            for ref in filter(None, (upstream.tracking_ref, upstream.users_ref)):
                if clone.tip(ref) != head:  # Git moves only what the remote's refspecs map
                    clone.git(["update-ref", ref, head], self._work)
        return rejection

    def landed(self, unpublished: list[str]) -> list[str]:
        """Those that the upstream turns out to have, from a push whose reply was lost."""
        if self.tip is None or not unpublished:
            return []
        with self._clone.objects() as objects:
            lacking = set(replay.history(objects, unpublished[-1], [self.tip]))
        return [commit for commit in unpublished if commit not in lacking]

    def on_no_other_branch(self, head: str) -> list[str]:
        """What a push that creates the branch is said to have pushed: at least its tip."""
        upstream, others = self._upstream, []
        if upstream.is_fetched and not self.is_redirected:
            listing = ["for-each-ref", "--format=%(objectname)", f"refs/remotes/{upstream.remote}/"]
            others = self._clone.git(listing, self._work).stdout.decode().split()
        with self._clone.objects() as objects:
            return replay.history(objects, head, others) or [head]

    def check_may_recreate(self) -> None:
        """An empty remote is a new one. Anywhere else, somebody meant these commits to go."""
        remote, branch, link = self._upstream.remote, self._upstream.branch, self._upstream.fetch
        command = ["ls-remote", "--heads", "--", link.name]
        if self._clone.git(command, self._work, config=link.config, endpoint=link.endpoint).stdout:
            raise UpstreamGone(
                f"{branch} was deleted on {remote}, so commits stay in the clone."
                f" `git push {remote} HEAD:{branch}` brings it back with all its history"
            )
        self.is_redirected = True
        self._local.tell(f"The remote is empty, so all of {branch} is pushed again")

    def check_rewind(self, head: str | None) -> None:
        """Before commits are dropped here because the upstream no longer has them."""
        if self._once_seen - self._seen_before_fetch - {self.tip}:
            # It may be no rewind, but a push of the user's that overtook our fetch.
            raise Overtaken("a Git command is changing the clone", passing=True)
        if self.tip and self._destination.is_first:
            self._check_nothing_dropped(head, self.tip)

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
