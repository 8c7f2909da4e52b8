"""Keeps a process's targets and tokens in step with the definitions that all processes share.

A change is tried here first, and then stored unless another has been stored since this process
last looked. In that case it is taken back, and proposed again.
"""

import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from loguru import logger

from branchworker.events.errors import BranchworkerError, InvalidInput, StateError, Unavailable
from branchworker.server import secret_files, stored_targets, tokens
from branchworker.server.config import Config
from branchworker.server.definitions import RELOAD, REMOTES, TOKENS, Definitions, ring_row
from branchworker.server.roster import Plan, Roster
from branchworker.server.runner import Runner
from branchworker.server.tokens import ADMIN, Digests, Grant
from branchworker.server.validation import blaming
from branchworker.service import Service
from branchworker.workers.clock import monotonic
from branchworker.workers.journal.definitions import Definition, Outdated
from branchworker.workers.journal.uses import UsedByPeer

T = TypeVar("T")

_RACE_PATIENCE = 30.0
_PEER_PATIENCE = 2.0  # longer than an idle process takes to follow


@dataclass(frozen=True)
class Change:
    rows: Sequence[Definition] = ()
    renewed: Sequence[str] = ()  # owners whose tokens are read anew
    file: Config | None = None
    overlap: float = 0  # for which the tokens that it replaces still work
    forgotten: Sequence[str] = ()


@dataclass
class _Draft:
    definitions: Definitions
    plans: dict[str, Plan | None] = field(default_factory=dict)
    failures: dict[str, BranchworkerError] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)  # dormant already, so they may stay so
    admin: Mapping[str, Grant] | None = None
    rings: list[Definition] = field(default_factory=list)
    replaces_tokens: bool = False


class Tenants(Roster):
    """Everything but lookups blocks. With `watch` off, folders are checked but not read."""

    def __init__(self, service: Service, config: Config, *, watch: bool = True) -> None:
        super().__init__(service)
        self.config_at_start = config
        self._state_dir = service.state_dir
        self._journal = service.context.journal
        self._runner = Runner(service, self, watch=watch)
        self._lock = threading.Lock()
        stored_targets.migrate(self._journal)
        while True:
            self._revision, rows = self._journal.definitions_after(0)
            self.definitions = Definitions(config).after(rows)
            if not (ended := self.definitions.overridden()):
                break
            with suppress(Outdated):
                self._journal.store_definitions(self._revision, ended).result()
        try:
            self._apply(Change(renewed=[ADMIN, *config.settings.targets]), is_new=False)
        except UsedByPeer as error:
            if error.rival not in config.settings.targets:
                raise
            raise InvalidInput(
                f"{error}. If that process is a `serve`, give it this configuration and reload it"
                " (SIGHUP, or POST /api/v1/reload), which changes the target in every process"
            ) from None
        self._adopt(self._draft(Change(renewed=self.definitions.stored_targets), strict=False))

    def is_behind(self) -> bool:
        """Whether another process has changed something. It costs one read of the journal."""
        try:
            return self._journal.definitions_revision() > self._revision or bool(self._runner.owed)
        except StateError:
            if self._journal.is_remote:  # others may still reach it
                raise
            return False

    @property
    def may_retry(self) -> bool:
        return self._runner.may_retry or self.missed_reload is not None

    def can_judge(self, digest: str) -> bool:
        """A missed reload may have revoked or brought in any token but a generated one."""
        if self.missed_reload is None:
            return True
        grant = self.grant(digest)
        return grant is not None and self.definitions.keeps_token(grant.owner, digest)

    def catch_up(self, *, retry: bool = False) -> None:
        with self._lock:
            self._follow(retry=retry)
            if retry:
                self._runner.retry()

    def change(self, propose: Callable[[Definitions], tuple[Change, T]]) -> T:
        """All of it holds, in every process from its next request, or none."""
        began = monotonic()
        while True:
            with self._lock:
                self._follow(retry=True)
                change, result = propose(self.definitions)
                try:
                    self._apply(change, is_new=True)
                    return result
                except Outdated:
                    if monotonic() > began + _RACE_PATIENCE:
                        raise Unavailable("others keep changing the targets; try again") from None
                except UsedByPeer as error:  # which may be behind, or trying a change of its own
                    is_settled = error.rival not in change.renewed and self.find(error.rival)
                    if is_settled or monotonic() > began + _PEER_PATIENCE:
                        raise
            time.sleep(random.uniform(0, 0.05))

    def reloading(self, file: Config) -> Change:
        before = self.definitions
        names = [ADMIN, *file.settings.targets, *before.configured_targets, *before.stored_targets]
        return Change(renewed=names, file=file)

    def _follow(self, *, retry: bool) -> None:
        revision, rows = self._journal.definitions_after(self._revision)
        owners = [it.name.removeprefix(TOKENS) for it in rows]
        change = Change(rows, [it for it in owners if "/" not in it])
        if any(it.name == RELOAD for it in rows) or (retry and self.missed_reload is not None):
            try:
                self._follow_reload(change)
                self.missed_reload = None
                logger.info("Reloaded the configuration, as another process did")
                rows = []
            except InvalidInput as error:
                if self.missed_reload != str(error):
                    logger.error("Not ready, until it can reload as another process did: {}", error)
                self.missed_reload = str(error)
        if rows:
            self._adopt(self._draft(change, strict=False))
        self._runner.settle()
        self._revision = revision  # last, so that requests wait until here

    def _follow_reload(self, stored: Change) -> None:
        file = self.definitions.file
        whole = self.reloading(file if file.as_written is None else file.reloaded())
        change = replace(whole, rows=stored.rows, renewed=[*whole.renewed, *stored.renewed])
        try:
            self._apply(change, is_new=False)
        except UsedByPeer:  # no fault of the file: that target waits for its place
            self._adopt(self._draft(change, strict=True))

    def _apply(self, change: Change, *, is_new: bool) -> None:
        draft, revision = self._draft(change, strict=True, is_new=is_new), self._revision
        if change.file and change.overlap and not draft.replaces_tokens:
            raise InvalidInput(  # the others would end the old token at once
                "overlap: no token has changed in this process, so nothing was reloaded; if it"
                " started after the token did change, send this to one that started before, or"
                " else leave out overlap"
            )
        needed = {name: it for name, it in draft.plans.items() if name not in draft.optional}
        displace_at = revision if is_new else None
        with self._runner.trying(
            needed, draft.definitions.place_of, displace_at=displace_at
        ) as moved:
            if is_new:
                rows = [*change.rows, *draft.rings]
                store = self._journal.store_definitions
                revision = store(self._revision, rows, change.forgotten, moved).result()
            elif moved:
                self._journal.forget_progress(moved).result()
        self._adopt(draft)
        self._revision = revision

    def _adopt(self, draft: _Draft) -> None:
        self.definitions = draft.definitions
        if draft.admin is not None:
            self.set_grants(ADMIN, draft.admin)
        for name, plan in draft.plans.items():
            if name in draft.failures:
                self._runner.give_up(name, draft.failures[name])
            elif plan is None:
                self.dormant.pop(name, None)
        self._runner.owed |= draft.plans
        self._runner.settle()

    def _draft(self, change: Change, *, strict: bool, is_new: bool = False) -> _Draft:
        """Checks all that needs no start. If `strict`, no working target may suffer from it."""
        draft = _Draft(after := self.definitions.after(change.rows, change.file))
        written, renewed = {it.name for it in change.rows}, dict.fromkeys(change.renewed)
        has_remotes = any(it.startswith(REMOTES) for it in written)
        names = [
            *renewed,
            *(it for it in after.stored_targets if has_remotes and it not in renewed),
        ]
        held, owners = self.grants(), set(names)
        taken = {digest: it for digest, it in held.items() if it.owner not in owners}
        current = tokens.current(held)

        def granted(owner: str, digests: Digests) -> dict[str, Grant]:
            ring = after.ring(owner)
            if is_new:
                now, old = self._clock.wall(), current.get(owner, {})
                draft.replaces_tokens |= bool(tokens.replaced({owner: old}, {owner: digests}))
                if (rotated := ring.rotated(old, digests, now, change.overlap)) != ring:
                    draft.rings.append(ring_row(owner, ring := rotated))
            return tokens.claim(taken, owner, digests, ring, self._clock.wall())

        for name in names:
            # A file's tokens change only with a reload, though their overlaps are shared.
            is_files = name == ADMIN or name in after.configured_targets
            is_kept = name not in renewed or (is_files and not strict)
            kept = current.get(name) if is_kept else None
            if name == ADMIN:
                with blaming(after.file.source):
                    draft.admin = granted(name, kept or after.admin_digests(self._state_dir))
                continue
            if name in self.dormant and name not in written and not is_files:
                draft.optional.add(name)
            try:
                if (plan := after.plan(name, kept)) is not None:
                    digests = tokens.current(plan.grants).get(name, {})
                    plan = replace(plan, grants=granted(name, digests))
                elif is_new and TOKENS + name in after.stored:
                    draft.rings.append(Definition(TOKENS + name))
                draft.plans[name] = plan
            except BranchworkerError as error:
                if strict and name not in draft.optional:
                    raise InvalidInput(f"{after.place_of(name)}: {error}") from None
                draft.plans[name], draft.failures[name] = None, error
        self._check_folders(draft, strict=strict)
        draft.definitions = after.after(draft.rings)
        return draft

    def _check_folders(self, draft: _Draft, *, strict: bool) -> None:
        staying = [it.plan for it in self.listed if it.name not in draft.plans]
        plans = [*filter(None, draft.plans.values()), *staying]
        files: set[Path] = {*draft.definitions.secret_files}
        files.update(file for it in plans for file in it.secret_files)
        for plan in plans:
            if plan.folder is not None:
                try:
                    secret_files.check_outside(plan.folder, files)
                except InvalidInput as error:
                    if strict and plan.name not in draft.optional:
                        place = draft.definitions.place_of(plan.name)
                        raise InvalidInput(f"{place}: {error}") from None
                    draft.plans[plan.name], draft.failures[plan.name] = None, error
