"""Commits closed windows on the clone's own branch, online or not."""

from dataclasses import replace

from branchworker.admission import WorkClass
from branchworker.clones.clone import Clone
from branchworker.clones.hooks import HookRefused, Hooks
from branchworker.clones.ledger import Ledger
from branchworker.events.text import to_bytes
from branchworker.folders.identities import users_identity
from branchworker.workers.commits.builder import Builder, Built, Request
from branchworker.workers.commits.sealing import Signing, commit_tree
from branchworker.workers.commits.tree import differences
from branchworker.workers.journal import pending
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.database import JournalReader
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.repository import commit_at, is_true


def builder_for(clone: Clone, journal: JournalReader, work: WorkClass) -> Builder:
    config = clone.config(work)
    signing = Signing() if is_true(config.get("commit.gpgsign", "")) else None
    # The clone's own attributes were applied when its files were read.
    return Builder(
        clone, journal, users_identity(config), work,
        lambda needed, optional: clone.fetch_missing(needed | optional, work), signing,
        checks_filters=False,
    )  # fmt: skip


class Recorder:
    """Needs the ledger's exclusive hold."""

    def __init__(self, ledger: Ledger, hooks: Hooks) -> None:
        self._ledger = ledger
        self._hooks = hooks
        self._held_through = 0
        self.touched: set[bytes] = set()  # committed, and not yet updated in the index
        self.made_commits = False

    def record(self, through: int, work: WorkClass) -> None:
        ledger = self._ledger
        with ledger.journal.read() as db:
            writes = pending.load(db, ledger.backlog.id, through, after=ledger.recorded_through)
        if writes and self._hooks.any_before_commit():
            self._record_one_by_one(writes, work)
        elif writes:
            builder = builder_for(ledger.clone, ledger.journal, work)
            (built,) = builder.build([Request(ledger.backlog.id, ledger.head, writes)])
            self._move(built, set(), work)

    def _record_one_by_one(self, writes: list[PendingWrite], work: WorkClass) -> None:
        """A window that a hook holds joins the next, which may well be the fix."""
        held: list[PendingWrite] = []
        for write in writes:
            if write is not writes[-1] and write.last <= self._held_through:
                held.append(write)
                continue
            try:
                self._record_reviewed(held, write, work)
                held = []
            except HookRefused:
                self._held_through = write.last
                held.append(write)
                if write is writes[-1]:
                    raise

    def _record_reviewed(
        self, held: list[PendingWrite], write: PendingWrite, work: WorkClass
    ) -> None:
        ledger, clone = self._ledger, self._ledger.clone
        message = next((it.message for it in (write, *held) if it.message), None)
        edits = [edit for it in (*held, write) for edit in it.edits]
        builder = builder_for(clone, ledger.journal, work)
        request = Request(
            ledger.backlog.id, ledger.head, [replace(write, edits=edits, message=message)]
        )
        (built,) = replace(builder, signing=None).build([request])
        attempt, (verdict,) = built.attempt, built.attempt.verdicts
        altered: set[bytes] = set()
        if (draft := verdict.commit) is not None:
            (planned,) = built.plan.commits
            tree, text = self._hooks.review(draft, planned.message, work)
            parents = [] if ledger.head is None else [ledger.head]
            final = commit_tree(
                clone, planned._replace(message=text), tree, parents, builder.committer,
                builder.signing, work,
            )  # fmt: skip
            with clone.objects() as objects:
                altered = {path for path, _, _ in differences(objects, draft, final)}
                emptied = parents and str(commit_at(objects, parents[0]).tree_id) == tree
            verdict.commit = None if emptied else final
            attempt.head = verdict.commit or ledger.head
        attempt.verdicts = [*(Verdict(it.last) for it in held), verdict]
        self._move(built, altered, work)

    def _move(self, built: Built, altered: set[bytes], work: WorkClass) -> None:
        """A file that was not committed as it is must never be taken for one that lags behind."""
        attempt = built.attempt
        refused = {to_bytes(path) for verdict in attempt.verdicts for path in verdict.refused}
        self._ledger.move(attempt, "commit", work, released=altered | refused)
        if attempt.head != attempt.parent:
            self.made_commits = True
            self.touched.update(path for it in built.plan.commits for path, _ in it.changes)
            self.touched |= altered
