"""Commits closed windows on the clone's own branch, online or not."""

from dataclasses import replace

from branchworker.admission import WorkClass
from branchworker.clones import local_secrets
from branchworker.clones.conflict_notices import remember_copies, report_conflicts
from branchworker.clones.hooks import HookRefused, Hooks
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.replay import as_edit
from branchworker.clones.swap import NOTHING
from branchworker.clones.undoing import RESTORING
from branchworker.clones.worktree import WorkTree
from branchworker.events.edits import ABSENT
from branchworker.events.text import listed, to_bytes, to_text
from branchworker.folders.identities import users_identity
from branchworker.workers.commits.builder import Builder, Built, Request
from branchworker.workers.commits.sealing import Signing, commit_tree
from branchworker.workers.commits.tree import Entry, Tree, differences
from branchworker.workers.journal.attempts import Attempt, Verdict
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.pending import PendingWrite, StoredEdit, git_date
from branchworker.workers.repository import commit_at, is_true
from branchworker.workers.submissions import Kind, Policy

_NO_DETOURS = -1  # a branch id that no row has


def builder_for(local: LocalBranch, work: WorkClass) -> Builder:
    clone = local.clone
    config = clone.config(work)
    signing = Signing() if is_true(config.get("commit.gpgsign", "")) else None

    def fetch_blobs(needed: set[str], optional: set[str]) -> None:
        clone.fetch_missing(needed, work)
        clone.fetch_missing(optional, work, check=False)

    committer = users_identity(config, "committer")
    moves = is_true(config.get("merge.directoryrenames", "conflict"))
    return Builder(
        clone, local.journal, committer, work, fetch_blobs, signing, moves_directories=moves
    )


def build_on(
    local: LocalBranch, tip: str | None, writes: list[PendingWrite], work: WorkClass
) -> Built:
    """For writes that are not the journal's, and name only blobs that the clone has."""
    request = Request(_NO_DETOURS, tip, writes, owner=local.backlog.id)
    return builder_for(local, work).build([request])[0]


class Recorder:
    """Needs the local branch's exclusive hold."""

    def __init__(
        self, local: LocalBranch, work_tree: WorkTree, hooks: Hooks, policy: Policy
    ) -> None:
        self._local = local
        self._work_tree = work_tree
        self._hooks = hooks
        self._policy = policy
        with (
            local.journal.snapshot() as snapshot
        ):  # what an earlier run left may have been held there
            self._held_through = max(
                (edit.seq or 0 for edit in local.unrecorded(snapshot)), default=0
            )
        self._touched: set[bytes] = set()  # committed, and not yet updated in the index
        self._made_commits = False
        self._new_commits: list[str] = []

    def record(self, through: int, work: WorkClass) -> list[str]:
        """Return the new commits, oldest first."""
        local = self._local
        self._new_commits = []
        if local.undone:
            self._restore(work)
        writes = self._closed(through)
        # What the user has stashed or taken to another branch stays there.
        if local.users_git.was_suspended:
            outdated = {path for it in writes for path in self._work_tree.outdated(it.edits, work)}
            if outdated:
                local.reread(outdated)
                writes = self._closed(through)
            local.users_git.was_suspended = False
        if let_go := self._work_tree.let_go((edit for it in writes for edit in it.edits), work):
            local.reread(let_go)
            writes = self._closed(through)
        edits = [edit for it in writes for edit in it.edits]
        if secrets := self._work_tree.removed_secrets(edits, work):
            local.derive(set(secrets), secrets)  # to be judged against what the branch has now
            writes = self._closed(through)
        if writes and self._hooks.any_before_commit():
            self._record_one_by_one(writes, work)
        elif writes:
            request = Request(local.backlog.id, local.head, writes)
            (built,) = builder_for(local, work).build([request])
            self._move(built, [edit for write in writes for edit in write.edits], set(), work)
        return self._new_commits

    def tidy(self, work: WorkClass) -> None:
        """The rest of a commit, for which a push need not wait."""
        self._work_tree.update(work, self._touched)
        self._touched = set()
        if self._made_commits:
            self._made_commits = False
            self._hooks.after_commit(work)

    def _closed(self, through: int) -> list[PendingWrite]:
        local = self._local
        return local.journal.pending_writes(local.backlog.id, through, after=local.recorded_through)

    def _restore(self, work: WorkClass) -> None:
        """Put the lost version back, and apply the user's to it from where theirs began."""
        local = self._local
        edits = []
        with local.clone.objects() as objects:
            tree = Tree(objects, local.head)
            for path, (origin, lost) in local.undone.items():
                users = tree.file(path)
                edits.append(as_edit(path, users, lost))
                edits.append(as_edit(path, None, users)._replace(base=origin.oid))
        names = listed([to_text(path) for path in sorted(local.undone)])
        date = git_date(local.backlog.context.clock.wall())
        message = RESTORING + names
        write = PendingWrite(0, self._policy, "", date, edits, Kind.ATOMIC, message)
        built = build_on(local, local.head, [write], work)
        attempt = Attempt(built.attempt.head, local.head, [])
        self._move(built._replace(attempt=attempt), [], set(), work)
        local.set_undone({})
        if attempt.head != attempt.parent:
            local.tell(f"Your commit of {names} lacked a change from the remote; it is restored")
            report_conflicts(local, self._policy, built.attempt.verdicts)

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
        local, clone = self._local, self._local.clone
        message = next((it.message for it in (write, *held) if it.message), None)
        edits = [edit for it in (*held, write) for edit in it.edits]
        if held or write.last <= self._held_through:
            edits = self._still_current(edits, write.last, work)
        builder = builder_for(local, work)
        request = Request(
            local.backlog.id, local.head, [replace(write, edits=edits, message=message)]
        )
        (built,) = replace(builder, signing=None).build([request])
        attempt, (verdict,) = built.attempt, built.attempt.verdicts
        altered: set[bytes] = set()
        if (draft := verdict.commit) is not None:
            (planned,) = built.plan.commits
            tree, text = self._hooks.review(
                draft, planned.message, self._pinned(built, edits), work
            )
            parents = [] if local.head is None else [local.head]
            final = commit_tree(
                clone, planned._replace(message=text), tree, parents, builder.committer,
                builder.signing, work,
            )  # fmt: skip
            with clone.objects() as objects:
                altered = {path for path, _, _ in differences(objects, draft, final)}
                emptied = parents and str(commit_at(objects, parents[0]).tree_id) == tree
            verdict.commit = None if emptied else final
            attempt.head = verdict.commit or local.head
        attempt.verdicts = [*(Verdict(it.last) for it in held), verdict]
        self._move(built, edits, altered, work)

    def _still_current(
        self, edits: list[StoredEdit], last: int, work: WorkClass
    ) -> list[StoredEdit]:
        """A hook that reads the files would pass a held version once the file has been fixed."""
        with self._local.journal.snapshot() as snapshot:
            latest = {edit.path: edit for edit in self._local.unrecorded(snapshot)}
        held = [latest[path] for path in {edit.path for edit in edits}]
        if outdated := self._work_tree.outdated(held, work):
            self._local.reread(outdated)
        if any((edit.seq or 0) > last and edit.path not in outdated for edit in held):
            raise HookRefused("a held file has changed; the hooks run when its window closes")
        return [edit for edit in edits if edit.path not in outdated]

    def _pinned(self, built: Built, edits: list[StoredEdit]) -> dict[bytes, Entry]:
        paths = (_changed_by(built) - {edit.path for edit in edits}) | self._local.lagging().keys()
        with self._local.clone.objects() as objects:
            tree = Tree(objects, built.attempt.head)
            return {path: tree.file(path) or NOTHING for path in paths}

    def _move(
        self, built: Built, edits: list[StoredEdit], altered: set[bytes], work: WorkClass
    ) -> None:
        """A file that was not committed as it is must never be taken for one that lags behind."""
        attempt, changed = built.attempt, _changed_by(built)
        refused = {to_bytes(path) for verdict in attempt.verdicts for path in verdict.refused}
        behind = self._yet_to_come(changed - {edit.path for edit in edits})
        self._keep_merged(attempt, edits, work)
        remember_copies(self._local, built)
        new = {it.path for it in edits if it.base == ABSENT and not it.is_void}
        self._work_tree.stage(new, attempt.head, work)
        local_secrets.note(self._local.clone, edits)
        released = altered | refused
        behind = {path: row for path, row in behind.items() if path not in released}
        self._local.move(attempt, "commit", work, behind=behind, released=released)
        if attempt.head != attempt.parent:
            self._made_commits = True
            self._new_commits += filter(None, (it.verdict.commit for it in built.plan.commits))
            self._touched |= changed | altered
            if not built.plan.needs_deltas(None):
                self._local.small_commits.update(it.commit for it in attempt.verdicts)

    def _yet_to_come(self, paths: set[bytes]) -> dict[bytes, Seen]:
        """Rows for what a commit adds by itself: a conflict copy would otherwise seem deleted."""
        local = self._local
        if not paths:
            return {}
        with local.journal.snapshot() as snapshot, local.clone.objects() as objects:
            tree = Tree(objects, local.head)
            unlisted = (path for path in paths if snapshot.baseline_at(local.folder, path) is None)
            return {path: Seen(*(tree.file(path) or NOTHING), b"") for path in unlisted}

    def _keep_merged(self, attempt: Attempt, edits: list[StoredEdit], work: WorkClass) -> None:
        """A version that was merged is in no commit, yet the next save may name it as its base."""
        conflicts = (it for verdict in attempt.verdicts for it in verdict.conflicts)
        merged = {to_bytes(it.path) for it in conflicts if it.resolution == "merged"}
        for seq in {edit.path: edit.seq for edit in edits if edit.path in merged}.values():
            content = self._local.journal.content(seq or 0)
            self._local.clone.git(["hash-object", "-w", "--stdin"], work, stdin=content)


def _changed_by(built: Built) -> set[bytes]:
    return {path for commit in built.plan.commits for path, _ in commit.changes}
