"""Levels a clone's branch with its upstream: push, and if that has moved, fetch and replay."""

import time
from sqlite3 import Connection

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.clones import replay
from branchworker.clones.clone import Upstream
from branchworker.clones.hooks import HookRefused
from branchworker.clones.ledger import Ledger
from branchworker.clones.recorder import builder_for
from branchworker.clones.replay import Standing
from branchworker.clones.worktree import PullBlocked, WorkTree
from branchworker.events.notices import Attention, Conflicted, Fetched, Pulled
from branchworker.events.outcomes import Commit
from branchworker.workers.commits.builder import Request
from branchworker.workers.journal import attempts
from branchworker.workers.journal.attempts import Attempt, Verdict
from branchworker.workers.publishing.publication import MOST_RACES
from branchworker.workers.publishing.push import Update, push
from branchworker.workers.submissions import Policy

_NO_DETOURS = -1  # a branch id that no row has: replayed commits name only committed bases


class Exchange:
    """One publication. It holds the clone only between network calls."""

    def __init__(
        self,
        ledger: Ledger,
        work_tree: WorkTree,
        upstream: Upstream,
        policy: Policy,
        work: WorkClass,
        *,
        verify: bool,
    ) -> None:
        self._ledger = ledger
        self._clone = ledger.clone
        self._work_tree = work_tree
        self._upstream = upstream
        self._policy = policy
        self._work = work
        self._verify = verify
        self._origin = (ledger.backlog.remote, ledger.backlog.name)
        self._notify = ledger.backlog.context.notifier.send
        self.tip = self._clone.tip(upstream.tracking_ref)
        self.covered_through = 0  # the pending writes whose commits the upstream now has
        self._once_seen = {*filter(None, [self.tip, ledger.backlog.confirmed_tip])}

    def run(self, head: str | None, recorded_through: int, *, fetch_first: bool) -> list[Commit]:
        """Return the commits that were pushed."""
        self.covered_through = recorded_through
        state = self._standing(head)
        trusted = not fetch_first and state.unpublished and not (state.behind or state.withdrawn)
        for race in range(MOST_RACES + 1):
            if race or not trusted:
                self._fetch()
                head, state = self._integrate()
            if head is None or not state.unpublished:
                return []
            if (rejection := self._push(head)) is None:
                with self._clone.objects() as objects:
                    return replay.described(objects, state.unpublished, self._policy.target)
            if rejection.kind is not Failure.MOVED:
                break
        assert rejection is not None
        raise rejection

    def _standing(self, head: str | None) -> Standing:
        self._once_seen |= self._clone.recent_tips(self._upstream.tracking_ref)
        with self._clone.objects() as objects:
            return replay.standing(objects, head, self.tip, self._once_seen)

    def _fetch(self) -> None:
        upstream = self._upstream
        options = ["--progress", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"]
        refspec = f"+refs/heads/{upstream.branch}:{upstream.tracking_ref}"
        result = self._clone.git(
            ["fetch", *options, "--", upstream.remote, refspec],
            self._work,
            endpoint=upstream.endpoint,
            check=False,
        )
        if result.returncode != 0 and "couldn't find remote ref" not in result.stderr:
            raise result.error()
        self.tip = None if result.returncode else self._clone.tip(upstream.tracking_ref)
        self._notify(Fetched(*self._origin))

    def _push(self, head: str) -> GitError | None:
        upstream, clone = self._upstream, self._clone
        update = Update(upstream.branch, self.tip, head)
        options = [] if self._verify else ["--no-verify"]
        if not self._verify and "git lfs" in clone.hook_text("pre-push"):
            command = ["lfs", "push", upstream.remote, head]  # the skipped hook's other job
            clone.git(command, self._work, endpoint=upstream.endpoint)
        try:
            (rejection,) = push(
                clone, upstream.remote, upstream.endpoint, [update], self._work, options=options
            ).values()
        except GitError as error:
            if error.kind is Failure.OTHER and self._verify and clone.has_hook("pre-push"):
                raise HookRefused(
                    f"the pre-push hook holds the push: {' '.join(error.detail.split())}."
                    " Fix that, or use --no-verify"
                ) from None
            raise
        if rejection is None:
            self.tip = head
            if clone.tip(upstream.tracking_ref) != head:  # a single-branch clone maps no other
                clone.git(["update-ref", upstream.tracking_ref, head], self._work)
        return rejection

    def _integrate(self) -> tuple[str | None, Standing]:
        """Put the unpublished commits on top of the upstream, and update the files."""
        ledger, work = self._ledger, self._work
        with ledger.exclusive(work) as facts:
            self.covered_through = ledger.recorded_through
            old, state = ledger.head, self._standing(ledger.head)
            if self.tip is None or not (state.behind or state.withdrawn):
                return old, state
            head, verdicts = self._replayed(state.unpublished)
            behind, files = self._work_tree.lagging_after(head, facts, work)
            if state.withdrawn and old is not None:
                self._back_up(old)
            ledger.move(Attempt(head, old, []), "pull", work, behind=behind)
            self._announce(verdicts)
            self._work_tree.update(work)
            self._notify(Pulled(*self._origin, self.tip, files))
            return head, self._standing(head)

    def _replayed(self, unpublished: list[str]) -> tuple[str | None, dict[str, Verdict]]:
        with self._clone.objects() as objects:
            writes = replay.as_writes(objects, unpublished, self._policy._replace(prefix=b""))
        builder = builder_for(self._clone, self._ledger.journal, self._work)
        (built,) = builder.build([Request(_NO_DETOURS, self.tip, list(writes.values()))])
        for verdict in built.attempt.verdicts:
            for reason, _ in verdict.refused.values():
                raise PullBlocked(f"cannot replay a commit: {reason}; rebase it by hand")
        return built.attempt.head, dict(zip(writes, built.attempt.verdicts, strict=True))

    def _announce(self, replayed: dict[str, Verdict]) -> None:
        for verdict in replayed.values():
            for conflict in verdict.conflicts:
                self._notify(
                    Conflicted(*self._origin, self._policy.target, conflict, verdict.commit)
                )

        def rename_commits(db: Connection) -> None:
            for attempt in attempts.load(db, self._ledger.backlog.id):
                for verdict in attempt.verdicts:
                    if verdict.commit in replayed:
                        verdict.commit = replayed[verdict.commit].commit
                attempts.update(db, attempt)

        if replayed:
            self._ledger.journal.write(rename_commits).result()

    def _back_up(self, head: str) -> None:
        moment = time.gmtime(self._ledger.backlog.context.clock.wall())
        ref = f"refs/branchworker/backup/{time.strftime('%Y%m%d-%H%M%S', moment)}-{head[:7]}"
        self._clone.git(["update-ref", ref, head], self._work)
        message = (
            f"The remote's {self._upstream.branch} was rewound. The commits that it dropped are"
            f" not published again; the old tip is kept as {ref}"
        )
        self._notify(Attention(*self._origin, self._policy.target, message))
