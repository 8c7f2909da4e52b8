"""Where a branch's commits are read from: the mirror of a remote, or a user's clone."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import pygit2

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.clones import replay
from branchworker.clones.clone import FETCH, Clone
from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.workers.clock import Moment
from branchworker.workers.commits.blobs import Later
from branchworker.workers.commits.history import DEPTHS, History, Version
from branchworker.workers.commits.tree import Entry, differences
from branchworker.workers.journal.catalog import BranchRecord
from branchworker.workers.journal.queries import Queries
from branchworker.workers.publishing import moves
from branchworker.workers.publishing.damage import suggests_damage
from branchworker.workers.publishing.landing import HistoryTooShallow
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.repository import Repository, has_object

WORK = WorkClass.INTERACTIVE


class Tip(NamedTuple):
    commit: str | None  # None for an empty remote
    as_of: Moment  # the branch was there then, or later
    landed_through: int = 0  # it has had the edits up to here, although they have yet to settle


class Source(Protocol):
    @property
    def repository(self) -> Repository: ...

    def in_use(self) -> AbstractContextManager["Source"]:
        """The same, with a repository that no rebuild takes away until the block ends."""

    def published(self, *, fresh: bool = False, depth: int = 1) -> str | None:
        """The remote's tip as last known. `depth` is for when it has to be fetched first."""

    def local(self) -> str | None:
        """The newest commit that exists here, published or not."""

    def remote_head(self) -> str | None: ...

    def get_blobs(self, oids: Collection[str]) -> None: ...

    def deepen(self, depth: int) -> None: ...

    def tip(self, snapshot: Queries, now: Moment, known: Callable[[], Tip | None]) -> Tip | None:
        """What a view starts from. `known` gives what was last heard of the remote."""

    def heal(self, error: Exception, now: Moment) -> bool:
        """After a read has failed: whether it is worth trying again."""

    def last_changes(self, since: float, committer: str) -> dict[bytes, float]:
        """For work that is to move here: when each path last changed, if since that date."""

    def once_held(self, tip: str, versions: Collection[Version]) -> set[Version]:
        """Of a folder's first files, those that are only old copies of what the branch has had."""


class MirrorSource:
    def __init__(
        self,
        record: BranchRecord,
        mirror: Mirror,
        remote: Remote | None,
        outage: GitError | None = None,
    ) -> None:
        """During an `outage`, whatever needs the remote fails at once."""
        self._outage = outage
        self._record = record
        self._remote = remote
        self.repository = mirror

    @contextmanager
    def in_use(self) -> Iterator["MirrorSource"]:
        with self.repository.in_use() as mirror:
            yield MirrorSource(self._record, mirror, self._remote, self._outage)

    def published(self, *, fresh: bool = False, depth: int = 1) -> str | None:
        known = self.repository.has(list(filter(None, [self._record.tip])))
        if known and not fresh:
            return self._record.tip
        for ref in self._refs():
            tips = self.repository.fetch(
                self._reachable().endpoint, [ref], WORK, known=known, depth=None if known else depth
            )
            if tips[ref] is not None:
                return tips[ref]
        return None

    def local(self) -> str | None:
        return None

    def remote_head(self) -> str | None:
        self.repository.prepare()
        return self.repository.look_up(self._reachable().endpoint, self._record.name, WORK)

    def get_blobs(self, oids: Collection[str]) -> None:
        mirror = self.repository
        if missing := set(oids) - mirror.has(oids):
            mirror.fetch_blobs(self._reachable().endpoint, missing, set(), WORK)
        if missing - mirror.has(missing):
            mirror.fetch_with_blobs(self._reachable().endpoint, self._refs(), WORK)
        if missing := missing - mirror.has(missing):
            raise GitError(Failure.OTHER, f"the remote did not send the blob {min(missing)}")

    def deepen(self, depth: int) -> None:
        self.repository.fetch(self._reachable().endpoint, self._refs(), WORK, depth=depth)

    def tip(self, snapshot: Queries, now: Moment, known: Callable[[], Tip | None]) -> Tip | None:
        return known() if self.repository.git_dir.is_dir() else None  # it has yet to be made

    def heal(self, error: Exception, now: Moment) -> bool:
        mirror, branches = self.repository, [self._record.id]
        is_damaged = suggests_damage(error, 0)
        return is_damaged and mirror.generations.rebuild_for(mirror.git_dir, branches, now.time)

    def last_changes(self, since: float, committer: str) -> dict[bytes, float]:
        mirror, tip = self.repository, self.published(fresh=True)
        if tip is None:
            return {}
        for depth in DEPTHS:
            with suppress(HistoryTooShallow), mirror.objects() as objects:
                return moves.last_changes(objects, tip, since, committer, whole=False)
            self.deepen(depth)
        with mirror.objects() as objects:
            return moves.last_changes(objects, tip, since, committer, whole=True)

    def once_held(self, tip: str, versions: Collection[Version]) -> set[Version]:
        history = History(self.repository, WORK, lambda _, depth: self.deepen(depth))
        for version in versions:
            with suppress(Later):
                history.has_held(self._record.id, tip, *version)
        history.answer()
        return {it for it in versions if history.has_held(self._record.id, tip, *it)}

    def _refs(self) -> list[str]:
        """The branch, and where it starts while it is absent."""
        parent = self._record.settings["parent"]
        return [f"refs/heads/{self._record.name}", f"refs/heads/{parent}" if parent else "HEAD"]

    def _reachable(self) -> Remote:
        if self._remote is None:
            raise BranchworkerError("only the running service has this remote's credential")
        _check_no(self._outage)
        return self._remote


def _check_no(outage: GitError | None) -> None:
    if outage is not None:
        raise GitError(outage.kind, outage.detail, outage.stderr, remedy=outage.remedy)


class CloneSource:
    def __init__(self, record: BranchRecord, outage: GitError | None = None) -> None:
        self._outage = outage
        clone = Clone.containing(Path(record.settings["work_tree"]))
        if clone is None:
            raise BranchworkerError(f"{record.remote} is no longer a clone")
        self.repository = clone
        self._id, self._branch = record.id, record.name
        self._upstream = clone.upstream(record.name, record.settings.get("remote"))

    def in_use(self) -> AbstractContextManager["CloneSource"]:
        return nullcontext(self)

    def published(self, *, fresh: bool = False, depth: int = 1) -> str | None:
        """Where the two sides part, so that what has yet to come down is not shown as ours."""
        local = self.local()
        if self._upstream is None or local is None:
            return local
        if (upstream := self.repository.tip(self._upstream.tracking_ref)) is None:
            return None
        with self.repository.objects() as objects:
            shared: pygit2.Oid | None = objects.merge_base(local, upstream)
        return None if shared is None else str(shared)

    def local(self) -> str | None:
        return self.repository.tip(f"refs/heads/{self._branch}")

    def remote_head(self) -> str | None:
        if (upstream := self._upstream) is None:
            return None
        _check_no(self._outage)
        return self.repository.list_remote(
            upstream.fetch.name, upstream.endpoint, upstream.branch, WORK, upstream.fetch.config
        )

    def get_blobs(self, oids: Collection[str]) -> None:
        self.repository.fetch_missing(oids, WORK)

    def deepen(self, depth: int) -> None:
        """How deep a clone is, is its owner's choice."""

    def tip(self, snapshot: Queries, now: Moment, known: Callable[[], Tip | None]) -> Tip | None:
        return Tip(self.local(), now, snapshot.recorded_through(self._id))

    def heal(self, error: Exception, now: Moment) -> bool:
        return False

    def last_changes(self, since: float, committer: str) -> dict[bytes, float]:
        raise InvalidInput("the target is a clone now, which takes only its own files")

    def once_held(self, tip: str, versions: Collection[Version]) -> set[Version]:
        return set()

    def incoming(self, remote_head: str | None = None) -> list[str]:
        """The commits that have yet to come down, oldest first. No ref moves to find them."""
        clone, upstream = self.repository, self._upstream
        if upstream is None:
            return []
        with clone.objects() as objects:
            is_known = remote_head is None or has_object(objects, remote_head)
        if not is_known:
            link, ref = upstream.fetch, f"refs/heads/{upstream.branch}"
            command = [*FETCH, "--no-tags", "--refmap=", "--", link.name, ref]
            clone.git(command, WORK, config=link.config, endpoint=upstream.endpoint)
        tip, local = remote_head or clone.tip(upstream.tracking_ref), self.local()
        with clone.objects() as objects:
            return replay.history(objects, tip, [local] if local else [])

    def changes_in(self, incoming: list[str]) -> list[tuple[bytes, Entry | None, Entry | None]]:
        local = self.local()
        with self.repository.objects() as objects:
            shared = local and objects.merge_base(local, incoming[-1])
            return list(differences(objects, str(shared) if shared else None, incoming[-1]))
