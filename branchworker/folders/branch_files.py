"""Which files a plain folder's branch has, beyond those that the folder has sent it."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from branchworker.admission import GitError
from branchworker.events.edits import REGULAR
from branchworker.locations import is_local_history
from branchworker.reads.sources import MirrorSource
from branchworker.workers.branch import Branch
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.queries import Queries
from branchworker.workers.publishing.lane import Lane
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.repository import READ_ERRORS


class BranchFiles:
    """The remote is asked at the first need. After that, each publication brings news."""

    def __init__(self, journal: Queries, worker: Branch, lane: Lane, prefix: bytes) -> None:
        self._journal = journal
        self._worker = worker
        self._lane = lane
        self._prefix = prefix
        self._has_asked = False
        self._tip: str | None = None
        self._confirmed: str | None = None  # the journal's tip when `_tip` was learnt

    def is_local_only(self) -> bool:
        endpoint = self._lane.remote.endpoint
        return endpoint.is_local and is_local_history(Path(endpoint.canonical))

    def among(self, paths: Collection[bytes]) -> set[bytes] | None:
        """Files and directories. None if that cannot be learnt now."""
        with self._lane.mirror.in_use() as mirror:
            if not self._has_asked and not self._worker.health.failures:
                with suppress(GitError):
                    self._ask(mirror)
            if (confirmed := self._worker.backlog.confirmed_tip) != self._confirmed:
                self._tip = self._confirmed = confirmed
            if self._tip is None:
                return set() if self._has_asked else None
            try:
                with mirror.objects() as objects:
                    tree = Tree(objects, self._tip)
                    return {path for path in paths if tree.entry(self._prefix + path)}
            except READ_ERRORS:  # the mirror is only a cache
                self._has_asked = False
                return None

    def contents(self, paths: Collection[bytes]) -> dict[bytes, bytes] | None:
        """Of regular files. The remote is asked again, since someone may have removed one."""
        if self._has_asked and self.among(paths) == set():
            return {}
        if self._worker.health.failures:
            return None
        with self._lane.mirror.in_use() as mirror, suppress(GitError, *READ_ERRORS):
            self._ask(mirror)
            with mirror.objects() as objects:
                tree = Tree(objects, self._tip)
                entries = {path: tree.file(self._prefix + path) for path in paths}
            oids = {path: it.oid for path, it in entries.items() if it and it.mode in REGULAR}
            self._source(mirror).get_blobs(set(oids.values()))
            with mirror.objects() as objects:
                return {path: objects[oid].read_raw() for path, oid in oids.items()}
        return None

    def _ask(self, mirror: Mirror) -> None:
        confirmed = self._worker.backlog.confirmed_tip
        tip = self._source(mirror).published(fresh=True)
        self._has_asked, self._tip, self._confirmed = True, tip, confirmed

    def _source(self, mirror: Mirror) -> MirrorSource:
        record = self._journal.branch(self._worker.backlog.id)
        return MirrorSource(record, mirror, self._lane.remote)
