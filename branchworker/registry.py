"""One worker per remote and branch, and the rules about who may share it.

The service serialises every call that changes it.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from branchworker.events.errors import InvalidInput
from branchworker.events.text import to_text
from branchworker.workers.backlog import Backlog
from branchworker.workers.branch import Branch
from branchworker.workers.context import Context
from branchworker.workers.journal import catalog, intake
from branchworker.workers.journal.catalog import BranchRecord
from branchworker.workers.journal.intake import Recovered
from branchworker.workers.publishing.lane import Lane, MirrorPublisher
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.submissions import Policy

_Key = tuple[str | Path, str]  # a canonical URL or a clone's work tree, and a branch


@dataclass(slots=True)
class _Seat:
    worker: Branch
    targets: dict[str, bytes] = field(default_factory=dict)  # and their prefixes


class Registry:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._seats: dict[_Key, _Seat] = {}
        self._by_id: dict[int, _Seat] = {}
        self._lanes: dict[tuple[object, ...], Lane] = {}
        self._mirrors: dict[str, Mirror] = {}

    @property
    def workers(self) -> list[Branch]:
        return [seat.worker for seat in list(self._by_id.values())]

    def worker(self, branch_id: int) -> Branch | None:
        seat = self._by_id.get(branch_id)
        return None if seat is None else seat.worker

    def mirror(self, canonical: str) -> Mirror:
        """Safe on any thread."""
        new = Mirror(self.context.journal.state_dir, canonical, self.context.stopping)
        return self._mirrors.setdefault(canonical, new)

    def has_target(self, branch_id: int, name: str) -> bool:
        seat = self._by_id.get(branch_id)
        return seat is not None and name in seat.targets

    def resume(self) -> None:
        """Start a worker for each branch that has work left and needs no secret from its caller."""
        with self.context.journal.read() as db:
            for record in catalog.branches_with_work(db):
                self.revive(db, record)

    def revive(self, db: Connection, record: BranchRecord) -> Branch | None:
        if (running := self.worker(record.id)) is not None:
            return running
        if (remote := stored_remote(record)) is None:
            return None
        backlog = Backlog(self.context, record, remote.endpoint.url)
        recovered = self._recover(db, record.id)
        return self._seat(backlog, recovered, remote, record.settings["parent"]).worker

    def publisher_of(self, record: BranchRecord) -> MirrorPublisher | None:
        """Its worker's, or else one that publishes nothing until it is given a job."""
        if (running := self.worker(record.id)) is not None:
            return running.publisher if isinstance(running.publisher, MirrorPublisher) else None
        if (remote := stored_remote(record)) is None:
            return None
        backlog = Backlog(self.context, record, remote.endpoint.url)
        return MirrorPublisher(backlog, self._lane(remote), record.settings["parent"])

    def join(
        self, remote: Remote, name: str, parent: str | None, draft: Policy
    ) -> tuple[Branch, Policy]:
        endpoint = remote.endpoint
        seat = self._seats.get((endpoint.canonical, name))
        if seat is not None and seat.targets:
            _check_can_share(seat, remote, parent, draft)
        settings = {
            "url": endpoint.url,
            "remote": remote.storable(),
            "inline_secret": endpoint.has_inline_secret,
            "parent": parent,
        }
        backlog, policy, recovered = self.open_backlog(endpoint.canonical, name, settings, draft)
        if seat is None:
            seat = self._seat(backlog, recovered, remote, parent)
        elif not seat.targets:  # it was finishing old work, perhaps with an outdated credential
            publisher = seat.worker.publisher
            assert isinstance(publisher, MirrorPublisher)
            publisher.lane, publisher.position.parent_branch = self._lane(remote), parent
        seat.targets[policy.target] = policy.prefix
        seat.worker.gate.sharers = len(seat.targets)
        return seat.worker, policy

    def open_backlog(
        self, location: str | Path, name: str, settings: dict[str, Any], draft: Policy
    ) -> tuple[Backlog, Policy, Recovered]:
        context, is_clone = self.context, isinstance(location, Path)
        if is_clone and (location, name) in self._seats:
            raise InvalidInput(f"the clone at {location} is already a target")

        def register(db: Connection) -> tuple[Backlog, Policy, Recovered]:
            key = os.fsencode(location).decode(errors="backslashreplace")
            branch = catalog.register_branch(db, key, name, is_clone, settings)
            policy = catalog.register_target(db, branch, draft)
            backlog = Backlog(context, catalog.branch(db, branch), settings["url"])
            return backlog, policy, self._recover(db, branch)

        return context.journal.write(register, durable=False).result()

    def adopt(self, work_tree: Path, worker: Branch, policy: Policy) -> None:
        seat = _Seat(worker, {policy.target: policy.prefix})
        self._seats[work_tree, worker.backlog.name] = self._by_id[worker.backlog.id] = seat

    def leave(self, worker: Branch, target: str) -> None:
        targets = self._by_id[worker.backlog.id].targets
        del targets[target]
        worker.gate.sharers = len(targets)
        self.retire_idle()

    def retire_idle(self) -> None:
        """Stop the workers that have neither a target nor anything left to publish."""
        vacant = {key: seat.worker for key, seat in self._seats.items() if not seat.targets}
        if not vacant:
            return
        self.context.journal.catch_up()
        with self.context.journal.read() as db:
            busy = {record.id for record in catalog.branches_with_work(db)}
        for key, worker in vacant.items():
            # A clone's work needs its folder, so it waits until the clone is added again.
            if worker.publisher.two_way or not (worker.backlog.id in busy or worker.publishing):
                worker.stop()
                worker.publisher.close()
                del self._seats[key], self._by_id[worker.backlog.id]

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()
        for worker in self.workers:
            worker.publisher.close()
        for lane in self._lanes.values():
            lane.wait_until_idle()

    def _recover(self, db: Connection, branch: int) -> Recovered:
        clock = self.context.clock
        return intake.recover(db, branch, clock.now(), clock.wall())

    def _seat(
        self, backlog: Backlog, recovered: Recovered, remote: Remote, parent: str | None
    ) -> _Seat:
        publisher = MirrorPublisher(backlog, self._lane(remote), parent)
        seat = _Seat(Branch(backlog, publisher, recovered))
        self._seats[remote.endpoint.canonical, backlog.name] = self._by_id[backlog.id] = seat
        return seat

    def _lane(self, remote: Remote) -> Lane:
        if remote.identity not in self._lanes:
            mirror = self.mirror(remote.endpoint.canonical)
            self._lanes[remote.identity] = Lane(self.context, mirror, remote)
        return self._lanes[remote.identity]


def stored_remote(record: BranchRecord) -> Remote | None:
    """None if reaching it takes a clone, or a secret that was never stored."""
    if record.is_clone or record.settings["inline_secret"]:
        return None
    return Remote(**record.settings["remote"])


def _check_can_share(seat: _Seat, remote: Remote, parent: str | None, draft: Policy) -> None:
    publisher, branch = seat.worker.publisher, seat.worker.backlog.name
    assert isinstance(publisher, MirrorPublisher)
    neighbour = next(iter(seat.targets))
    for name, prefix in seat.targets.items():
        if prefix.startswith(draft.prefix) or draft.prefix.startswith(prefix):
            raise InvalidInput(
                f"target {draft.target} (path '{to_text(draft.prefix)}') overlaps target {name}"
                f" (path '{to_text(prefix)}') on branch {branch}; give them separate directories"
            )
    if not publisher.lane.remote.logs_in_like(remote):
        raise InvalidInput(
            f"target {draft.target} would reach branch {branch} with other credentials or another"
            f" signing key than target {neighbour}; one branch has one of each"
        )
    if publisher.position.parent_branch != parent:
        raise InvalidInput(
            f"targets {draft.target} and {neighbour} give branch {branch} different parent branches"
        )
