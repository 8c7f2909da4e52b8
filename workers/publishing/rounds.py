"""One round for branches that are ready together: one fetch, one import and one push.

Each branch keeps its own result. Trouble that cannot be pinned on one of them splits the group
instead of failing it.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from branchworker.admission import AdmissionCancelled, Budget, Failure, GitError, WorkClass
from branchworker.events.errors import BranchworkerError
from branchworker.events.notices import Fetched
from branchworker.workers.commits.builder import Builder, Built
from branchworker.workers.context import Context
from branchworker.workers.journal.settlement import Settlement
from branchworker.workers.publishing.landing import HistoryTooShallow, landed_part
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.publication import Publication
from branchworker.workers.publishing.push import Update
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.repository import READ_ERRORS

SHARED_PUSH_BUDGET = Budget(idle=5)
"""A hook that hangs for one branch must not hold the others for the whole network budget."""

_WORK = WorkClass.INTERACTIVE
_WAYS_TO_SPLIT = 8
_ALL_HISTORY = 2**31 - 1
_LOCAL_DAMAGE = re.compile(
    r"^(?!remote:).*(corrupt|bad (tree |config )?(object|line)|unable to read|can't load tree"
    r"|could not read [0-9a-f]{40}|not a valid commit|not a git repository:|\.lock': File exists"
    r"|inflate|(invalid|bad) shallow|packfile .* (does not match|cannot be)|index file .* too small"
    r"|missing (tree|commit) object|blob not found|not a tree|is not a valid)",
    re.MULTILINE | re.IGNORECASE,
)


class Round:
    def __init__(
        self, context: Context, mirror: Mirror, remote: Remote, publications: Sequence[Publication]
    ) -> None:
        self._context = context
        self._mirror = mirror
        self._remote = remote
        self._endpoint = remote.endpoint
        self._generation = mirror.generation
        self._publications = publications
        self._active = list(publications)
        self._settling: list[tuple[Publication, Future[Settlement]]] = []

    def run(self) -> list[Publication]:
        """Return the publications that need another round. Never raises."""
        try:
            self._load()
            self._mirror.prepare()
            self._fetch()
            self._push(self._build())
        except Exception as error:
            self._blame(error)
        for publication, settled in self._settling:
            with self._alone(publication):
                through = settled.result().through
                if through >= publication.job.through:
                    publication.finish(None)
        return [publication for publication in self._publications if not publication.finished]

    @contextmanager
    def _alone(self, publication: Publication) -> Iterator[None]:
        """What is raised here ends this publication and no other."""
        try:
            yield
        except BranchworkerError as error:
            publication.finish(error)
        if publication.finished:
            self._release(publication)

    def _release(self, publication: Publication) -> None:
        if publication in self._active:
            self._active.remove(publication)

    def _load(self) -> None:
        for publication in self._publications:
            with self._alone(publication):
                if publication.job.stored is not None:
                    publication.job.stored.result()
        with self._context.journal.read() as db:
            for publication in list(self._active):
                with self._alone(publication):
                    publication.load(db)

    def _fetch(self) -> None:
        present = self._mirror.has({p.position.tip for p in self._active if p.position.tip})
        for publication in self._active:
            if publication.position.tip not in present:
                publication.position.tip = None
        stale = [publication for publication in self._active if publication.needs_fetch()]
        if not stale:
            return
        unseen = [publication for publication in stale if publication.position.tip is None]
        tips = self._mirror.fetch(
            self._endpoint,
            {p.ref for p in stale} | {p.parent_ref for p in unseen},
            _WORK,
            known=() if unseen else present,
            depth=1 if unseen else None,
        )
        if parents := {p.parent_ref for p in stale if tips[p.ref] is None} - tips.keys():
            tips |= self._mirror.fetch(self._endpoint, parents, _WORK, depth=1)
        for publication in stale:
            publication.fetched(tips)
            backlog = publication.backlog
            self._context.notifier.send(Fetched(backlog.remote, backlog.name))
            if publication.open_attempts:
                self._resolve_doubt(publication)
            if publication in self._active:
                with self._alone(publication):
                    publication.check_parent()

    def _resolve_doubt(self, publication: Publication) -> None:
        find = partial(landed_part, self._mirror, attempts=publication.open_attempts)
        try:
            landed = find(publication.start)
        except HistoryTooShallow:
            refs = {publication.ref, publication.parent_ref}
            publication.fetched(self._mirror.fetch(self._endpoint, refs, _WORK, depth=_ALL_HISTORY))
            landed = find(publication.start, whole=True)
        if landed is not None:
            self._settling.append((publication, publication.landed_earlier(landed)))
            self._release(publication)

    def _build(self) -> dict[Publication, Built]:
        """Return what has to be pushed."""
        if not self._active:
            return {}
        context = self._context
        fetch_blobs = partial(self._mirror.fetch_blobs, self._endpoint, work=_WORK)
        builder = Builder(
            self._mirror, context.journal, context.committer, _WORK, fetch_blobs,
            self._remote.signing,
        )  # fmt: skip
        results = builder.build([publication.request() for publication in self._active])
        outgoing = {}
        for publication, built in list(zip(self._active, results, strict=True)):
            with self._alone(publication):
                if not built.plan.commits and not publication.search.may_settle_without_commit():
                    self._release(publication)
                elif not built.plan.commits and publication.fresh:
                    self._landed(publication, built)
                else:  # even with no commit: the lease confirms that the cached tip still stands
                    outgoing[publication] = built
        for recorded in [p.record(built) for p, built in outgoing.items() if built.plan.commits]:
            recorded.result()
        return outgoing

    def _push(self, outgoing: dict[Publication, Built]) -> None:
        if not outgoing:
            return
        lfs_objects = [oid for built in outgoing.values() for oid in built.lfs_objects]
        self._mirror.upload_lfs(self._endpoint, lfs_objects, _WORK)
        shared = len(outgoing) > 1
        updates = [
            Update(p.backlog.name, p.position.tip, built.attempt.head or "")
            for p, built in outgoing.items()
        ]
        try:
            results = self._mirror.push(
                self._endpoint,
                updates,
                _WORK,
                with_deltas=any(built.plan.rewrites_large_file for built in outgoing.values()),
                budget=SHARED_PUSH_BUDGET if shared else None,
            )
        except GitError as error:
            if error.kind is not Failure.REFUSED:
                raise
            results = {update.branch: error for update in updates}
        refused_together = []
        for publication, built in outgoing.items():
            rejection = results[publication.backlog.name]
            with self._alone(publication):
                if rejection is None:
                    self._landed(publication, built)
                elif shared and rejection.kind is Failure.REFUSED:
                    refused_together.append(publication)
                else:
                    publication.rejected(built.attempt, rejection)
        _split(refused_together)

    def _landed(self, publication: Publication, built: Built) -> None:
        self._settling.append((publication, publication.landed(built.attempt)))
        self._release(publication)

    def _blame(self, error: Exception) -> None:
        active = self._active
        kind = error.kind if isinstance(error, GitError) else None
        damaged = self._generation != self._mirror.generation or _is_damage(error)
        if isinstance(error, AdmissionCancelled):
            pass
        elif damaged and any(p.position.tip is None and p.start and not p.strayed for p in active):
            # A new branch's parent moved on, so Git tried to send history that we never fetched.
            for publication in active:
                publication.strayed = True
            return
        elif damaged and not all(publication.rebuilt_mirror for publication in active):
            self._mirror.discard(self._generation)
            for publication in active:
                publication.rebuilt_mirror = True
            return
        elif len(active) > 1 and kind not in (Failure.NETWORK, Failure.AUTHENTICATION):
            _split(active)
            return
        for publication in active:
            publication.position.troublesome |= kind is Failure.TIMEOUT
            publication.finish(error)


def _is_damage(error: Exception) -> bool:
    if isinstance(error, GitError):
        return bool(_LOCAL_DAMAGE.search(error.stderr))
    return isinstance(error, READ_ERRORS)


def _split(publications: Sequence[Publication]) -> None:
    companies = [object() for _ in range(_WAYS_TO_SPLIT)]
    for number, publication in enumerate(publications):
        publication.company = companies[number % _WAYS_TO_SPLIT]
