"""Opens views of branches, and reads files through them."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import islice
from typing import TypeVar

from branchworker.admission import Failure, GitError
from branchworker.events.edits import DELETED, SUBMODULE
from branchworker.events.errors import BranchworkerError
from branchworker.reads import past
from branchworker.reads.files import AcceptedFile, File, PublishedFile
from branchworker.reads.inquiry import Inquiry
from branchworker.reads.listing import Listed, walk
from branchworker.reads.past import Revision
from branchworker.reads.sources import CloneSource, MirrorSource, Source
from branchworker.reads.tips import Tips
from branchworker.reads.view import ANY_AGE, Freshness, Stale, View
from branchworker.registry import Registry, stored_remote
from branchworker.workers.backlog import Backlog
from branchworker.workers.clock import NEVER, Moment, moment
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.catalog import BranchRecord
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.journal.queries import JournalReader, Snapshot
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.repository import READ_ERRORS

T = TypeVar("T")

_HOUR = 3600


class Reader:
    """Without a registry, it looks on from outside the process that owns the journal."""

    def __init__(self, journal: JournalReader, registry: Registry | None = None) -> None:
        self._journal = journal
        self._registry = registry
        self._mirrors: dict[str, Mirror] = {}
        self._tips: dict[int, Tips] = {}
        self._note_read = lru_cache(4096)(self._store_read)

    def now(self) -> Moment:
        registry = self._registry
        return moment(registry.context.clock.now() if registry else time.monotonic())

    def read(
        self,
        branch: int,
        path: bytes,
        freshness: Freshness,
        load: Callable[[File], T],
        at: str | None = None,
    ) -> T | None:
        """What `load` makes of the file at a path. None if there is no file."""
        if at is not None:
            entry = self._look_at(branch, freshness, at, lambda tree: tree.file(path))
            if entry is None or entry.mode == SUBMODULE:
                return None
            return self._load_published(branch, entry.oid, load)
        inquiry = Inquiry(self, branch, freshness)
        while True:
            try:
                with self.view(branch) as view:
                    found = view.file(path, inquiry.freshness)
                    if found.mode in (DELETED, SUBMODULE):
                        return None
                    self._hand_out(branch, path, found.oid)
                    if found.seq is not None:
                        return load(AcceptedFile(view.snapshot, found, self._journal.state_dir))
                return self._load_published(branch, found.oid, load)
            except Stale as stale:
                inquiry.catch_up(stale)

    def listing(
        self,
        branch: int,
        directory: bytes,
        freshness: Freshness,
        *,
        at: str | None,
        recursive: bool,
        after: bytes = b"",
        most: int | None = None,
    ) -> list[Listed]:
        def page(tree: Tree, edits: Mapping[bytes, StoredEdit]) -> list[Listed]:
            return list(
                islice(walk(tree, edits, directory, recursive=recursive, after=after), most)
            )

        def present(view: View) -> list[Listed]:
            edits = view.accepted_below(directory, freshness)
            return page(view.tree, edits)

        if at is None:
            return self.look(branch, present, freshness)
        return self._look_at(branch, freshness, at, lambda tree: page(tree, {}))

    def history(
        self,
        branch: int,
        prefix: bytes,
        path: bytes,
        freshness: Freshness,
        *,
        at: str | None,
        count: int,
        discreet: bool = False,
    ) -> list[Revision]:
        def ask(source: Source, start: str | None) -> list[Revision]:
            found = past.revisions(source, start, prefix, path, count) if start else []
            return [past.discreet(source, it, prefix) for it in found] if discreet else found

        return self._in_the_past(branch, freshness, at, ask)

    def _look_at(self, branch: int, freshness: Freshness, at: str, look: Callable[[Tree], T]) -> T:
        def ask(source: Source, commit: str | None) -> T:
            with source.repository.objects() as objects:
                return look(Tree(objects, commit))

        return self._in_the_past(branch, freshness, at, ask)

    def _in_the_past(
        self,
        branch: int,
        freshness: Freshness,
        at: str | None,
        ask: Callable[[Source, str | None], T],
    ) -> T:
        """Outside any view, since it may fetch, and a snapshot must be brief."""
        inquiry = Inquiry(self, branch, freshness)
        while True:
            try:
                with self.view(branch) as view:
                    tip = view.fresh_tip(freshness)
                with self.source(branch).in_use() as source, self._healing(source):
                    if at is not None:
                        past.require_ancestor(source, tip, at)
                    return ask(source, at or tip)
            except Stale as stale:
                inquiry.catch_up(stale)

    def _load_published(self, branch: int, oid: str, load: Callable[[File], T]) -> T:
        began = self.now()
        try:
            with self.source(branch).in_use() as source, self._healing(source):
                return load(PublishedFile(source, oid))
        except GitError as error:  # its content may have had to be fetched
            self._tips_of(branch).note_failure(error, began)
            raise

    def look(self, branch: int, look: Callable[[View], T], freshness: Freshness = ANY_AGE) -> T:
        """A tip of any age is fetched only if none is known."""
        inquiry = Inquiry(self, branch, freshness)
        while True:
            try:
                with self.view(branch) as view:
                    return look(view)
            except Stale as stale:
                inquiry.catch_up(stale)

    @contextmanager
    def view(self, branch: int, snapshot: Snapshot | None = None) -> Iterator[View]:
        # Before the snapshot, which may then be newer than this says but never older.
        confirmed_at = backlog.confirmed_at if (backlog := self._backlog(branch)) else NEVER
        with ExitStack() as handles:
            snapshot = snapshot or handles.enter_context(self._journal.snapshot())
            record = snapshot.branch(branch)
            source = handles.enter_context(self._source_of(record).in_use())
            handles.enter_context(self._healing(source))
            known = partial(
                self._tips_of(branch).known, source.repository, record.tip, confirmed_at
            )
            tip = source.tip(snapshot, self.now(), known)
            yield View(snapshot, record, source, tip, handles)

    def refresh(self, branch: int, asked: Moment) -> Future[None]:
        return self._tips_of(branch).refresh(asked)

    def source(self, branch: int) -> Source:
        return self._source_of(self._journal.branch(branch))

    def _source_of(self, record: BranchRecord) -> Source:
        registry, backlog = self._registry, self._backlog(record.id)
        outage = backlog.outage if backlog else None
        error = outage.error if outage and self.now().time < outage.until else None
        if record.is_clone:
            return CloneSource(record, error)
        lane = registry and registry.lane_of(record.id)
        if lane and registry and not registry.context.stopping.cancelled:  # or it runs no more Git
            return MirrorSource(record, lane.mirror, lane.remote, error)
        mirror = Mirror(self._journal.state_dir, record.remote, None)
        return MirrorSource(
            record, self._mirrors.setdefault(record.remote, mirror), stored_remote(record)
        )

    def _backlog(self, branch: int) -> Backlog | None:
        worker = self._registry.worker(branch) if self._registry else None
        return worker.backlog if worker else None

    def _tips_of(self, branch: int) -> Tips:
        if branch not in self._tips:
            tips = Tips(
                self._journal,
                branch,
                partial(self.source, branch),
                partial(self._backlog, branch),
                self.now,
            )
            self._tips.setdefault(branch, tips)
        return self._tips[branch]

    @contextmanager
    def _healing(self, source: Source) -> Iterator[None]:
        """A branch that is only ever read has no publication to rebuild its damaged mirror."""
        try:
            yield
        except BranchworkerError:  # some of which are ValueErrors too
            raise
        except READ_ERRORS as error:
            if self._registry is not None and source.heal(error, self.now()):
                raise Stale(optional=False) from error
            git_dir = source.repository.git_dir
            raise GitError(Failure.OTHER, f"cannot read {git_dir}: {error}") from error

    def _hand_out(self, branch: int, path: bytes, oid: str) -> None:
        """So that it serves as a base for a day. The journal hears of it once an hour."""
        if self._registry is not None:
            end_of_hour = (self._registry.context.clock.wall() // _HOUR + 1) * _HOUR
            self._note_read(branch, path, oid, end_of_hour)

    def _store_read(self, branch: int, path: bytes, oid: str, at: float) -> None:
        assert self._registry is not None
        self._registry.context.journal.note_read(branch, path, oid, at)
