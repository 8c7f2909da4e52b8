"""One round for branches that are ready together: one fetch, one import and one push.

Each branch keeps its own result. Trouble that cannot be pinned on one of them splits the group
instead of failing it.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress

import pygit2

from branchworker.admission import AdmissionCancelled, Budget, Failure, GitError, WorkClass
from branchworker.events.authors import SERVICE_IDENTITY
from branchworker.events.errors import BranchworkerError
from branchworker.events.notices import Fetched
from branchworker.workers.backlog import Committing
from branchworker.workers.commits.builder import Builder, Built
from branchworker.workers.commits.history import DEPTHS
from branchworker.workers.commits.sealing import Signing
from branchworker.workers.context import Context
from branchworker.workers.journal.settlement import Settlement
from branchworker.workers.publishing.damage import suggests_damage
from branchworker.workers.publishing.landing import HistoryTooShallow
from branchworker.workers.publishing.lfs_upload import upload
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.overruled import tell_folders
from branchworker.workers.publishing.publication import Publication
from branchworker.workers.publishing.push import Update
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.publishing.review import Review, review

SHARED_PUSH_BUDGET = Budget(idle=5)
"""A hook that hangs for one branch must not hold the others for the whole network budget."""

_WORK = WorkClass.INTERACTIVE
_WAYS_TO_SPLIT = 8


class Round:
    def __init__(
        self, context: Context, mirror: Mirror, remote: Remote, publications: Sequence[Publication]
    ) -> None:
        self._context = context
        self._mirror = mirror
        self._remote = remote
        self._endpoint = remote.endpoint
        self._pushing = False
        self._scratch = ExitStack()
        self._publications = publications
        self._active = list(publications)
        self._settling: list[tuple[Publication, Future[Settlement]]] = []

    def run(self) -> list[Publication]:
        """Return the publications that need another round. Never raises."""
        self._mirror.generations.sweep()
        with self._mirror.in_use() as self._mirror:
            try:
                self._load()
                self._mirror.prepare()
                self._fetch()
                del self._active[self._remote.refs_per_push :]  # the rest came only for the fetch
                with self._scratch:
                    self._push(self._build())
            except Exception as error:
                self._blame(error)
        for publication, settled in self._settling:
            if isinstance(failure := settled.exception(), Exception):
                publication.finish(failure)
                continue
            self._mirror.generations.published(publication.backlog.id)
            if settled.result().through >= publication.job.through:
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
        with self._context.journal.snapshot() as snapshot:
            for publication in list(self._active):
                with self._alone(publication):
                    publication.load(snapshot)
        for publication in list(self._active):
            with self._alone(publication):
                publication.join_flush()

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
        with self._mirror.objects() as objects:  # once, since there may be hundreds
            for publication in stale:
                publication.fetched(tips)
                backlog = publication.backlog
                self._context.notifier.send(Fetched(backlog.remote, backlog.name))
                self._act_on(publication, self._review(publication, objects))
                if publication in self._active:
                    with self._alone(publication):
                        publication.check_parent()

    def _review(self, publication: Publication, objects: pygit2.Repository) -> Review:
        def has_arrived(head: str) -> bool:
            return self._mirror.has_arrived(self._endpoint, head, _WORK)

        with ExitStack() as handles:
            for depth in DEPTHS:
                with suppress(HistoryTooShallow):
                    return review(self._mirror, objects, publication, has_arrived, whole=False)
                publication.fetched(self._fetch_deeper(publication, depth))
                objects = handles.enter_context(self._mirror.objects())  # it knows the new ends
            return review(self._mirror, objects, publication, has_arrived, whole=True)

    def _act_on(self, publication: Publication, found: Review) -> None:
        publication.position.last_seen = found.last_seen
        seen = found.landed.head if found.landed else found.last_seen
        tell_folders(publication.backlog, self._mirror, seen, publication.position.tip)
        journal, lease = self._context.journal, publication.job.lease
        if found.repeats is not None and journal.mark_repeats(lease, found.repeats).result():
            publication.reload()
            self._release(publication)
        if found.landed is not None:
            settled = publication.landed_earlier(found.landed, self._mirror)
            self._settling.append((publication, settled))
            self._release(publication)
        elif publication.job.only_resolves:
            publication.finish(None)
            self._release(publication)

    def _deepen(self, branch: int, depth: int) -> None:
        self._fetch_deeper(next(it for it in self._active if it.backlog.id == branch), depth)

    def _fetch_deeper(self, publication: Publication, depth: int) -> dict[str, str | None]:
        refs = {publication.ref, publication.parent_ref}
        return self._mirror.fetch(self._endpoint, refs, _WORK, depth=depth)

    def _build(self) -> dict[Publication, Built]:
        """Return what has to be pushed."""
        for publication in list(self._active):
            with self._alone(publication):
                if publication.screen():
                    publication.reload()
                    self._release(publication)
        if not self._active:
            return {}
        groups: dict[Committing | None, list[Publication]] = {}
        for publication in self._active:
            groups.setdefault(publication.committing(), []).append(publication)
        results: dict[Publication, Built] = {}
        for users, group in groups.items():
            builds = self._builder(users).build([publication.request() for publication in group])
            results.update(zip(group, builds, strict=True))
        outgoing = {}
        for publication, built in results.items():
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

    def _builder(self, users: Committing | None) -> Builder:
        """What the service and the remote were told comes before a folder's owner's settings."""
        context, signing = self._context, self._remote.signing
        return Builder(
            self._mirror,
            context.journal,
            users.committer
            if users and context.committer == SERVICE_IDENTITY
            else context.committer,
            _WORK,
            self._fetch_blobs,
            signing or (Signing(dict(users.signing)) if users and users.signing else None),
            deepen=self._deepen,
            scratch=self._scratch,
        )

    def _fetch_blobs(self, needed: set[str], optional: set[str]) -> None:
        self._mirror.fetch_blobs(self._endpoint, needed, optional, _WORK)
        if self._mirror.has(needed) != needed:
            refs = {p.ref if p.position.tip else p.parent_ref for p in self._active}
            self._mirror.fetch_with_blobs(self._endpoint, refs, _WORK)

    def _push(self, outgoing: dict[Publication, Built]) -> None:
        if not outgoing:
            return
        self._pushing = True
        shared = False
        try:
            outgoing = {p: it for p, it in outgoing.items() if self._passed_lfs(p, it)}
            shared = len(outgoing) > 1
            results = self._send(outgoing, SHARED_PUSH_BUDGET if shared else None)
        except Exception as error:
            for publication, built in outgoing.items():
                if not built.attempt.answered:
                    publication.note_failure(built.attempt, error, shared=shared)
            raise
        refused_together = []
        for publication, built in outgoing.items():
            rejection = results[publication.backlog.name]
            with self._alone(publication):
                if rejection is None:
                    publication.pushed = True
                    self._landed(publication, built)
                elif shared and rejection.kind is Failure.REFUSED:
                    publication.note_refusal(built.attempt)
                    refused_together.append(publication)
                else:
                    publication.rejected(built.attempt, rejection)
        _split(refused_together)

    def _send(
        self, outgoing: dict[Publication, Built], budget: Budget | None
    ) -> dict[str, GitError | None]:
        updates = []
        for publication, built in outgoing.items():
            assert built.attempt.head, "a push of nothing would delete the branch"
            name, tip = publication.backlog.name, publication.position.tip
            updates.append(Update(name, tip, built.attempt.head))
        if not updates:
            return {}
        with_deltas = any(it.plan.needs_deltas(self._endpoint) for it in outgoing.values())
        try:
            return self._mirror.push(
                self._endpoint, updates, _WORK, with_deltas=with_deltas, budget=budget
            )
        except GitError as error:
            if error.kind is not Failure.REFUSED:
                raise
            return {update.branch: error for update in updates}

    def _passed_lfs(self, publication: Publication, built: Built) -> bool:
        branch = publication.backlog.name
        refusal = upload(self._mirror, self._endpoint, branch, built, _WORK, self._fetch_blobs)
        if refusal is not None:
            with self._alone(publication):
                publication.rejected(built.attempt, refusal)
        return refusal is None

    def _landed(self, publication: Publication, built: Built) -> None:
        self._settling.append((publication, publication.landed(built.attempt, self._mirror)))
        self._release(publication)

    def _blame(self, error: Exception) -> None:
        """Each way to another round is bounded: by races, by rebuilds, or by the group's size."""
        active = list(self._active)
        kind = error.kind if isinstance(error, GitError) else None
        if not active or self._blamed_mirror(error):
            return
        stalled = self._pushing and kind is Failure.TIMEOUT
        outage = kind in (Failure.NETWORK, Failure.AUTHENTICATION, Failure.TIMEOUT) and not stalled
        if len(active) > 1 and not outage and not isinstance(error, AdmissionCancelled):
            _split(active)
            return
        for publication in active:
            # When fetches work and pushes fail again, it may be over one branch after all.
            if stalled or (self._pushing and publication.job.failures):
                publication.position.troublesome = True
            publication.finish(error)

    def _blamed_mirror(self, error: Exception) -> bool:
        active = self._active
        if not suggests_damage(error, max(p.job.failures for p in active)):
            return False
        if self._pushing and (strays := [p for p in active if p.may_have_strayed()]):
            for publication in strays:
                with self._alone(publication):
                    publication.strayed()
            return True
        branches = [publication.backlog.id for publication in active]
        mirror = self._mirror
        return mirror.generations.rebuild_for(mirror.git_dir, branches, self._context.clock.now())


def _split(publications: Sequence[Publication]) -> None:
    push_groups = [object() for _ in range(_WAYS_TO_SPLIT)]
    for number, publication in enumerate(publications):
        publication.push_group = push_groups[number % _WAYS_TO_SPLIT]
