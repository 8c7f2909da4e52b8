"""This member's branches: one for each remote and name, and the rules about who may share it."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from branchworker.admission import Threads
from branchworker.events.errors import InvalidInput, NotPublished, WaitTimeout
from branchworker.workers.backlog import Backlog
from branchworker.workers.branch import Branch
from branchworker.workers.clock import monotonic
from branchworker.workers.context import Context
from branchworker.workers.journal.appends import Appended
from branchworker.workers.journal.catalog import BranchRecord, Place
from branchworker.workers.journal.leases import Lease
from branchworker.workers.publishing.lane import Lane, MirrorPublisher
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.submissions import Policy
from branchworker.workers.supervisor import ASKING_INTERVAL, borrow_lease

_Key = tuple[str | Path, str]  # a canonical URL or a clone's work tree, and a branch


@dataclass(slots=True)
class _Entry:
    worker: Branch
    origin: tuple[str, str]
    mirrored: MirrorPublisher | None  # the worker's publisher, unless it has a clone
    targets: set[str] = field(default_factory=set)


class Registry:
    """It follows the journal for them. Hold `lock` for every call that adds or removes one.

    With `resumes`, it also publishes the work that others have left, if that needs no secret.
    """

    def __init__(
        self,
        context: Context,
        serve_folders: Callable[[Backlog], None],
        *,
        resumes: bool,
    ) -> None:
        self.context = context
        self.lock = threading.RLock()
        self._journal = context.journal
        self._serve_folders = serve_folders
        self._resumes = resumes
        self._is_resume_due = False
        self._resuming = Threads(1, "branchworker-resume")
        self._entries: dict[_Key, _Entry] = {}
        self._by_id: dict[int, _Entry] = {}
        self._lanes: dict[tuple[object, ...], Lane] = {}
        self._mirrors: dict[str, Mirror] = {}
        self._borrowers: Counter[int] = Counter()  # by branch

    @property
    def workers(self) -> list[Branch]:
        return [entry.worker for entry in list(self._by_id.values())]

    def worker(self, branch_id: int) -> Branch | None:
        entry = self._by_id.get(branch_id)
        return None if entry is None else entry.worker

    def lane_of(self, branch_id: int) -> Lane | None:
        entry = self._by_id.get(branch_id)
        return entry.mirrored.lane if entry and entry.mirrored else None

    def has_target(self, branch_id: int, name: str) -> bool:
        entry = self._by_id.get(branch_id)
        return entry is not None and name in entry.targets

    def is_left_to_peer(self, record: BranchRecord) -> bool:
        return record.id not in self._by_id and self._journal.members.is_live_peer(record.holder)

    def await_holders(self, since: float, timeout: float | None) -> None:
        """Until each peer that work is left to has given a sign of life, or has been given up."""
        journal = self._journal
        waiting = journal.branches_with_work()
        holders = {it.holder for it in waiting if self.is_left_to_peer(it)}
        while any(journal.members.is_unheard_since(it, since) for it in holders):
            if self.context.stopping.cancelled:
                raise NotPublished("the service closed before the edits were published")
            if timeout is not None and monotonic() > since + timeout:
                raise WaitTimeout(
                    f"not everything was published within {timeout:g} s; a replica that has some"
                    " of it gives no sign of life"
                )
            time.sleep(ASKING_INTERVAL)
            journal.check_in_reach()

    def resume(self) -> None:
        with self.lock:
            self._is_resume_due = False
            if self._resumes and not self.context.stopping.cancelled:
                for record in self._journal.branches_with_work():
                    if not self.is_left_to_peer(record):
                        self.revive(record)

    def revive(self, record: BranchRecord) -> Branch | None:
        """None if it takes a clone, or a secret that is not at hand."""
        if (entry := self._by_id.get(record.id)) is not None:
            return entry.worker if entry.mirrored else None
        if (remote := stored_remote(record)) is None:
            return None
        return self._add_mirrored(record, remote, record.settings["parent"]).worker

    def publisher_of(self, record: BranchRecord) -> MirrorPublisher | None:
        """Its worker's, or else one that publishes nothing until it is given a job."""
        if (entry := self._by_id.get(record.id)) is not None:
            return entry.mirrored
        if (remote := stored_remote(record)) is None:
            return None
        return self._mirror_publisher(record, remote, record.settings["parent"])

    def join(
        self, remote: Remote, name: str, parent: str | None, draft: Policy
    ) -> tuple[Branch, Policy]:
        endpoint = remote.endpoint
        entry = self._entries.get((endpoint.canonical, name))
        shared = entry.mirrored if entry and entry.targets else None
        if entry and shared and not shared.lane.remote.logs_in_like(remote):
            raise InvalidInput(
                f"target {draft.target} would reach branch {name} with other credentials or another"
                f" signing key than target {min(entry.targets)}; one branch has one of each"
            )
        signs = remote.signing is not None
        settings = {
            "url": endpoint.url,
            "remote": remote.storable(),
            "inline_secret": endpoint.has_inline_secret,
            "parent": parent,
        }
        place = Place(_text(endpoint.canonical), name, False, settings, signs, parent or "")
        record, policy = self._journal.join(place, draft).result()
        if entry is None:
            entry = self._add_mirrored(record, remote, parent)
        elif (publisher := entry.mirrored) and not entry.targets:
            # It was finishing old work, perhaps with an outdated credential.
            publisher.lane, publisher.position.parent_branch = self._lane(remote), parent
        entry.targets.add(policy.target)
        entry.worker.gate.sharers = record.sharers
        return entry.worker, policy

    def register_clone(
        self, work_tree: Path, name: str, settings: dict[str, Any], draft: Policy
    ) -> tuple[BranchRecord, Policy]:
        return self._journal.join(Place(_text(work_tree), name, True, settings), draft).result()

    def check_is_vacant(self, work_tree: Path, name: str) -> None:
        if (work_tree, name) in self._entries:
            raise InvalidInput(f"the clone at {work_tree} is already a target")

    def add_clone(self, work_tree: Path, worker: Branch, policy: Policy) -> None:
        self._add(work_tree, worker, None).targets.add(policy.target)

    def leave(self, worker: Branch, target: str, *, forget: bool) -> None:
        self._by_id[worker.backlog.id].targets.remove(target)
        self._journal.leave(worker.backlog.id, target, forget=forget).result()
        self.retire_idle()

    @contextmanager
    def borrowing(self, branch: int) -> Iterator[Lease]:
        """No member publishes the branch meanwhile. Call it without `lock`."""
        with self.lock:
            self._borrowers[branch] += 1
        try:
            if branch not in self._by_id:  # it may take long, so first without the lock
                borrow_lease(self._journal, branch)
            with self.lock:
                if (worker := self.worker(branch)) is None:
                    yield borrow_lease(self._journal, branch)
                    return
            with worker.supervisor.halted() as lease:
                yield lease
            worker.handled().exception()  # so that the next actor has set the gate
        finally:
            with self.lock:
                self._borrowers -= Counter([branch])
                if branch not in self._by_id and not self._borrowers[branch]:
                    self._journal.release_lease(branch).exception()

    def retire_idle(self) -> None:
        """Stop the workers that have neither a target nor anything left to publish."""
        with self.lock:
            vacant = {key: it for key, it in self._entries.items() if not it.targets}
            if not vacant or self.context.stopping.cancelled:
                return
            self._journal.catch_up()
            busy = {record.id for record in self._journal.branches_with_work()} | {*self._borrowers}
            for key, entry in vacant.items():
                worker, branch = entry.worker, entry.worker.backlog.id
                # A clone's work needs its folder, so it waits until the clone is added again.
                if not entry.mirrored or not (branch in busy or worker.supervisor.publishing):
                    worker.stop()
                    worker.publisher.close()
                    del self._entries[key], self._by_id[branch]
                    self.context.notifier.origins[entry.origin] -= 1
                    self._journal.release_lease(branch).exception()

    def end_publications(self, patience: float) -> None:
        """Others' edits keep coming, and a push that is cut short leaves its writes in doubt."""
        deadline = monotonic() + patience
        supervisors = [it.worker.supervisor for it in list(self._by_id.values()) if it.mirrored]
        for supervisor in supervisors:
            supervisor.stop()
        for supervisor in supervisors:
            supervisor.await_publication(max(deadline - monotonic(), 0))

    def stop(self) -> None:
        """Once `stopping` is cancelled, and without `lock`."""
        self._resuming.close()
        with self.lock:
            for worker in self.workers:
                worker.stop()
            for worker in self.workers:
                worker.publisher.close()
            for lane in self._lanes.values():
                lane.wait_until_idle()

    # The journal's side, on its thread.

    def appended(self, branch: int, appended: Appended) -> None:
        if (worker := self.worker(branch)) is not None:
            worker.supervisor.appended(appended)

    def changed(self, branch: int) -> None:
        if (worker := self.worker(branch)) is not None:
            worker.supervisor.refresh()
        elif (holder := self._journal.branch(branch).holder) == self._journal.members.own:
            if not self._borrowers[branch]:  # its release has failed, or it came too late
                self._journal.release_lease(branch)
        elif not self._journal.members.is_live(holder):
            self._resume_soon()
        self.context.receipts.review(branch)

    def heard(self, notice: str) -> None:
        self.context.notifier.hear(notice)

    def lost_track(self) -> None:
        self._journal.clear_up_after_peers()
        busy = [it.backlog.id for it in self.workers if it.supervisor.is_busy]
        waiting = [record.id for record in self._journal.branches_with_work()]
        for branch in {*busy, *waiting, *self.context.receipts.branches}:
            self.changed(branch)

    def went_away(self) -> None:
        for worker in self.workers:
            worker.intake.end_hopeless_waits()
            if worker.supervisor.is_busy:
                worker.supervisor.refresh()  # which fails, and ends the flushes that give up
        self.context.receipts.review_all()

    def came_back(self) -> None:
        for worker in self.workers:
            worker.supervisor.carry_on()
        self.context.receipts.review_all()
        self.lost_track()

    def _resume_soon(self) -> None:
        """Elsewhere, since whoever holds the lock may be waiting for the journal."""
        if self._resumes and not self._is_resume_due:
            self._is_resume_due = True
            self._journal.members.look()  # its holder may be a newcomer
            with suppress(RuntimeError):  # stopped meanwhile
                self._resuming.submit(self.resume)

    def _add(
        self,
        location: str | Path,
        worker: Branch,
        mirrored: MirrorPublisher | None,
        *,
        is_unused: bool = False,
    ) -> _Entry:
        backlog = worker.backlog
        entry = _Entry(worker, (backlog.remote, backlog.name), mirrored)
        self._entries[location, backlog.name] = self._by_id[backlog.id] = entry
        self.context.notifier.origins[entry.origin] += 1
        if not is_unused or self._journal.members.peers:
            worker.supervisor.refresh()  # only now, so that no change falls in between
        return entry

    def _add_mirrored(self, record: BranchRecord, remote: Remote, parent: str | None) -> _Entry:
        publisher = self._mirror_publisher(record, remote, parent)
        worker = Branch(publisher.backlog, publisher)
        return self._add(
            remote.endpoint.canonical, worker, publisher, is_unused=record.position == 0
        )

    def _mirror_publisher(
        self, record: BranchRecord, remote: Remote, parent: str | None
    ) -> MirrorPublisher:
        backlog = Backlog(self.context, record, remote.endpoint.url)
        self._serve_folders(backlog)
        return MirrorPublisher(backlog, self._lane(remote), parent)

    def _lane(self, remote: Remote) -> Lane:
        if remote.identity not in self._lanes:
            canonical = remote.endpoint.canonical
            new = Mirror(self._journal.state_dir, canonical, self.context.stopping)
            mirror = self._mirrors.setdefault(canonical, new)
            self._lanes[remote.identity] = Lane(self.context, mirror, remote)
        return self._lanes[remote.identity]


def stored_remote(record: BranchRecord) -> Remote | None:
    """None if reaching it takes a clone, or a secret that was never stored."""
    if record.is_clone or record.settings["inline_secret"]:
        return None
    return Remote(**record.settings["remote"])


def _text(location: str | Path) -> str:
    return os.fsencode(location).decode(errors="backslashreplace")
