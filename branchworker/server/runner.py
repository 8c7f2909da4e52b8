"""Starts and stops a service's targets, so that they match their plans."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from loguru import logger

from branchworker.events.errors import BranchworkerError, FolderInUse, StateError, Unavailable
from branchworker.server.roster import Plan, Roster, Tenant
from branchworker.server.validation import blaming
from branchworker.service import Service
from branchworker.workers.journal.uses import Use, UsedByPeer

Plans = Mapping[str, Plan | None]  # None for a target that is not to run


class Runner:
    """For one thread at a time. With `watch` off, folders are not read.

    What is `owed` stays so while the database is away. No request may be served meanwhile.
    """

    def __init__(self, service: Service, roster: Roster, *, watch: bool) -> None:
        self.owed: dict[str, Plan | None] = {}
        self._service = service
        self._journal = service.context.journal
        self._roster = roster
        self._watch = watch
        self._running: dict[str, Tenant] = {}  # those on trial are not in the roster
        self._contended: dict[str, Plan] = {}  # another process was in the way
        self._unfollowed: set[str] = set()  # whose folders are attached, and not yet read
        self._watched_by_peer: set[str] = set()
        self._peers: frozenset[int] | None = None  # when those folders were last tried

    @property
    def may_retry(self) -> bool:
        """Whether a process that had a target's place or folder may have given it up."""
        return bool(self._contended) or (
            bool(self._watched_by_peer) and self._peers != self._journal.members.peers
        )

    def plan_of(self, name: str) -> Plan | None:
        tenant = self._roster.find(name)
        return tenant.plan if tenant else self._contended.get(name)

    @contextmanager
    def trying(
        self, plans: Plans, place_of: Callable[[str], str], *, displace_at: int | None
    ) -> Iterator[list[str]]:
        """All start, or all go back. They take no edit before the block has ended well.

        Gives those that have moved, whose keys and cursors the block is to drop. With the revision
        `displace_at`, other processes' uses of them give way, since those will follow.
        """
        before = {name: self.plan_of(name) for name in plans}
        journal, revoked = self._journal, list[Use]()
        journal.on_trial.update(dict.fromkeys(plans, False))
        try:
            self._stop_changed(plans)
            for name, plan in plans.items() if displace_at is not None else ():
                if plan is None or not plan.runs_like(before[name]):
                    revoked += journal.revoke_uses(name).result()
            for name, plan in plans.items():
                if plan is not None:
                    with blaming(place_of(name)):
                        self._start(plan)
            yield [it for it in plans if journal.on_trial[it]]
        except BaseException:
            self.owed |= before
            with suppress(StateError):
                self.settle()
                if revoked and displace_at is not None:
                    journal.reinstate_uses(revoked, displace_at).result()
            raise
        self.owed |= plans

    def settle(self) -> None:
        """A target that cannot start becomes dormant, and stops no other."""
        self._stop_changed(self.owed)
        for name, plan in list(self.owed.items()):
            if plan is None:
                self._contended.pop(name, None)
                self._roster.unlist(name, {})
            else:
                self._start_or_leave_dormant(plan)
            del self.owed[name]
            self._journal.on_trial.pop(name, None)

    def retry(self) -> None:
        peers = self._journal.members.peers
        for name in (*self._contended, *(self._watched_by_peer if peers != self._peers else ())):
            self.owed.setdefault(name, self.plan_of(name))
        self._peers = peers
        self.settle()

    def give_up(self, name: str, error: BranchworkerError) -> None:
        if self._roster.dormant.get(name) != str(error):
            logger.error("Target {} is not running: {}. PUT it again, or DELETE it.", name, error)
        self._roster.dormant[name] = str(error)

    def _start_or_leave_dormant(self, plan: Plan) -> None:
        name = plan.name
        try:
            tenant = self._start(plan)
            if name in self._unfollowed and (folder := tenant.target.folder) is not None:
                tenant.target.follow(folder)
                self._unfollowed.remove(name)
        except Unavailable:
            raise
        except UsedByPeer as error:  # its tokens are good, so they are told to come back
            self._contended[name] = plan
            self._roster.unlist(name, plan.grants)
            self._roster.dormant[name] = str(error)
            return
        except BranchworkerError as error:
            self._roster.unlist(name, {})
            self._stop(name)
            self.give_up(name, error)
        else:
            self._roster.enlist(tenant)
        self._contended.pop(name, None)

    def _stop_changed(self, plans: Plans) -> None:
        """All before any starts, since two may have swapped their paths."""
        for name, plan in plans.items():
            if name in self._running and not self._running[name].plan.runs_like(plan):
                self._stop(name)

    def _stop(self, name: str) -> None:
        self._watched_by_peer.discard(name)
        self._unfollowed.discard(name)
        if self._running.pop(name, None) is not None:
            self._service.remove_target(name, forget=False)

    def _start(self, plan: Plan) -> Tenant:
        running = self._running.get(plan.name)
        target = running.target if running else self._service.add_target(plan.definition)
        tenant = self._running[plan.name] = Tenant(target, plan)
        if plan.folder is not None and self._watch and target.folder is None:
            options: Any = plan.folder_options
            try:
                with blaming("folder"):
                    target.attach(plan.folder, **options)
            except FolderInUse:  # one process watches it; the others take writes, and stand by
                if plan.name not in self._watched_by_peer:
                    self._watched_by_peer.add(plan.name)
                    self._peers = None
            else:
                self._watched_by_peer.discard(plan.name)
                self._unfollowed.add(plan.name)
        return tenant
