"""A clone as a folder's baseline: HEAD, overlaid with the journal's rows."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from branchworker.admission import WorkClass
from branchworker.clones.clone import IndexFacts
from branchworker.clones.clone_actor import CloneActor
from branchworker.clones.local_branch import LocalBranch
from branchworker.events.edits import ABSENT, DELETED, REGULAR, SUBMODULE
from branchworker.events.paths import git_problem, parents_of
from branchworker.folders.baselines import NotNow, View
from branchworker.folders.comparison import Source
from branchworker.folders.layout import within
from branchworker.workers.branch import Branch
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.repository import READ_ERRORS


class CloneBaseline:
    def __init__(
        self, local: LocalBranch, actor: CloneActor, branch: Branch, source: Source
    ) -> None:
        self._actor = actor
        self._publisher = actor.publisher
        self._local = local
        self._branch = branch
        self._source = source
        self._scope = source.layout.scope
        self._was_suspended = False
        self._holds: list[str] = []  # as last handed out

    @contextmanager
    def view(self, work: WorkClass) -> Iterator[View]:
        local = self._local
        try:
            with (
                local.exclusive(work, patient=False) as facts,
                local.clone.objects() as objects,
            ):
                self._publisher.look_ahead(work)
                yield CloneView(local, Tree(objects, local.head), facts, self._source)
        except NotNow as error:
            self._was_suspended |= not error.passing
            raise
        if self._was_suspended:
            self._was_suspended = False
            self._branch.sync(WorkClass.INTERACTIVE, at_once=True)

    def is_calm(self) -> bool:
        local = self._local
        suspended, stirred, staged = self._users_doings()
        if local.suggestions or suspended != self._was_suspended or self._holds_changed():
            return False
        return suspended or not (
            stirred or staged or local.user_moved or self._publisher.may_resume()
        )

    def heartbeat(self) -> set[bytes]:
        """The user's own staging, commits, merges and switches give no event that we listen to."""
        local = self._local
        paths = set()
        while local.suggestions:
            paths.add(local.suggestions.pop())
        suspended, stirred, staged = self._users_doings()
        if stirred or staged or suspended != self._was_suspended or self._holds_changed():
            paths.add(b"")
        if not suspended and (stirred or local.user_moved):
            local.user_moved = False
            self._branch.sync(WorkClass.INTERACTIVE)
        if not suspended and self._publisher.may_resume():
            self._actor.resume()
        return paths

    def has_suggestions(self) -> bool:
        suggested = any(within(path, self._scope) for path in list(self._local.suggestions))
        return suggested or self._holds_changed()

    def holds(self) -> list[str]:
        self._holds = self._publisher.holds()
        return self._holds

    def _users_doings(self) -> tuple[bool, bool, bool]:
        """Whether they are in the middle of something, have moved the branch, and have staged."""
        local = self._local
        with suppress(*READ_ERRORS):
            if local.clone.suspension(local.backlog.name) is None:
                return False, *local.changed_by_user()
        return True, False, False

    def _holds_changed(self) -> bool:
        return self._holds != self._publisher.holds()


class CloneView:
    keeps_stamps = False  # the index does

    def __init__(self, local: LocalBranch, head: Tree, facts: IndexFacts, source: Source) -> None:
        self._local = local
        self._journal = local.journal
        self._head = head
        self._facts = facts
        self._scope = source.layout.scope
        self._untracked = "no" if source.tracked_only else "all"
        self._ignorable: set[bytes] = set()  # suspects to which the ignore rules still apply

    def at(self, path: bytes) -> Seen | None:
        if (row := self._journal.baseline_at(self._local.folder, path)) is not None:
            return None if row.mode == DELETED else self._seen(path, row)
        entry = self._head.file(path)
        return None if entry is None else Seen(*entry, b"")

    def below(self, directory: bytes) -> dict[bytes, Seen]:
        return dict(self._files(directory))

    def has_more_than(self, count: int) -> bool:
        return any(islice(self._files(self._scope), count, count + 1))

    def suspects(self, work: WorkClass) -> set[bytes] | None:
        """`git status` has the index's stamps, and takes no lock because of GIT_OPTIONAL_LOCKS."""
        clone = self._local.clone
        clone.config(work, fresh=True)
        self._local.suggestions.clear()
        options = ["--porcelain", "-z", f"--untracked-files={self._untracked}", "--no-renames"]
        pathspec = f":(literal){os.fsdecode(self._scope) or '.'}"
        case = clone.case_settings()
        listing = clone.git(["status", *options, "--", pathspec], work, config=case).stdout
        changed = {entry[3:].rstrip(b"/"): entry[:2] for entry in listing.split(b"\0") if entry}
        if case:  # what is ignored is still for the user's own setting to say
            self._ignorable = {path for path, state in changed.items() if state == b"??"}
        rows = self._journal.baseline_below(self._local.folder, b"")
        # Something else may be in the place of a file that has yet to come down.
        if absent := {path for path, row in rows.items() if row.mode == DELETED}:
            self._ignorable |= absent - self._local.busy(self._journal)
        return {path for path in {*changed, *rows} if not self._cannot_exist(path)}

    def on_branch(self, paths: Collection[bytes]) -> set[bytes] | None:
        """A file that only has the name of one that is yet to come down is still its owner's."""
        found = {path for path in paths if self._head.entry(path)}
        return found - self._local.lagging().keys() if found else found

    def published(self, paths: Collection[bytes]) -> dict[bytes, bytes] | None:
        files = {path: it for path in paths if (it := self._head.file(path)) and it.mode in REGULAR}
        lagging = self._local.lagging() if files else {}
        with self._local.clone.objects() as objects:
            return {
                path: objects[it.oid].read_raw()
                for path, it in files.items()
                if lagging.get(path) != ABSENT and it.oid in objects
            }

    def staged(self, work: WorkClass) -> set[bytes]:
        options = ["--cached", "--diff-filter=A", "--ita-visible-in-index", "--no-renames"]
        listing = self._local.clone.git(["diff", *options, "--name-only", "-z"], work).stdout
        return {it for path in listing.split(b"\0")[:-1] for it in (path, *parents_of(path))}

    def is_local_only(self) -> bool:
        return self._local.clone.is_local_only()

    def dropped(self) -> frozenset[bytes]:
        return self._facts.dropped | self._ignorable

    def was_untracked(self, path: bytes) -> bool:
        return path in self._local.untracked

    def is_frozen(self, path: bytes) -> bool:
        return path in self._facts.frozen or self._cannot_exist(path)

    def has_crlf(self, path: bytes) -> bool:
        entry = self._head.file(path)
        return entry is not None and self._local.clone.has_crlf(entry)

    def check_undisturbed(self) -> None:
        local, clone = self._local, self._local.clone
        if (
            clone.is_locked()
            or clone.index_stamp() != self._facts.stamp
            or clone.suspension(local.backlog.name)
            or clone.tip(local.ref) != local.head
        ):
            raise NotNow("a Git command is changing the clone", passing=True)

    def _cannot_exist(self, path: bytes) -> bool:
        """A file that could not be checked out has not been deleted."""
        clone = self._local.clone
        if clone.unfit(path) is None:
            return False
        return bool(git_problem(path)) or not os.path.lexists(clone.work_tree / os.fsdecode(path))

    def _seen(self, path: bytes, row: Seen) -> Seen:
        """A submodule cannot be merged, so only a step on from HEAD's commit counts as an edit."""
        entry = self._head.file(path) if row.mode == SUBMODULE else None
        return Seen(*(entry if entry and entry.mode == SUBMODULE else row[:2]), b"")

    def _files(self, directory: bytes) -> Iterator[tuple[bytes, Seen]]:
        rows = self._journal.baseline_below(self._local.folder, directory)
        for path, row in rows.items():
            if row.mode != DELETED:
                yield path, self._seen(path, row)
        for path, entry in self._head.files_below(directory):
            if path not in rows:
                yield path, Seen(*entry, b"")
