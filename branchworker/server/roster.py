"""The running targets and who may reach them. Lookups never block."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from branchworker.events.errors import BranchworkerError, NotFound
from branchworker.events.text import printable
from branchworker.git_target import GitTarget
from branchworker.server.config import TargetSettings
from branchworker.server.tokens import Grant
from branchworker.service import Service
from branchworker.settings import FolderOptions, share_of
from branchworker.target import Target
from branchworker.workers.publishing.remote import Remote


class Configured(BranchworkerError):
    """It belongs to the configuration file, which the API does not change."""


class InUse(BranchworkerError):
    """A target needs this remote."""


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """A target, with all that its settings name looked up. Starting it again reads no file."""

    definition: GitTarget
    settings: TargetSettings
    grants: Mapping[str, Grant]  # by the token's digest
    folder: Path | None
    secret_files: list[Path]

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def folder_options(self) -> dict[str, object]:
        return dict(share_of(FolderOptions, dict(self.settings))) if self.folder else {}

    def runs_like(self, other: "Plan | None") -> bool:
        """Tokens and limits change without a stop."""
        return other is not None and (
            (self.definition, self.folder, self.folder_options)
            == (other.definition, other.folder, other.folder_options)
        )


@dataclass(frozen=True, slots=True, eq=False)
class Tenant:
    target: Target
    plan: Plan

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def settings(self) -> TargetSettings:
        return self.plan.settings

    @property
    def remote(self) -> Remote:
        assert isinstance(self.plan.definition.remote, Remote)
        return self.plan.definition.remote

    @property
    def origin(self) -> tuple[str, str]:
        """Its remote and branch, as notices name them."""
        backlog = self.target.worker.backlog
        return backlog.remote, backlog.name


class Roster:
    """By itself, the targets of a service that only its owner reaches."""

    def __init__(self, service: Service) -> None:
        self._clock = service.context.clock
        self._by_name = {it.name: _without_token(it) for it in service.targets}
        self._grants: dict[str, Grant] = {}
        self._digests: dict[str, set[str]] = {}  # by owner
        self.dormant: dict[str, str] = {}  # stored targets that could not start, and why
        self.missed_reload: str | None = None  # why another process's reload does not hold here

    @property
    def listed(self) -> list[Tenant]:
        return list(self._by_name.values())

    def find(self, name: str) -> Tenant | None:
        return self._by_name.get(name)

    def named(self, name: str) -> Tenant:
        if (tenant := self.find(name)) is None:
            raise unknown_target(name)
        return tenant

    def grant(self, digest: str) -> Grant | None:
        """What a token may do now."""
        grant = self._grants.get(digest)
        if grant is None or (grant.until is not None and grant.until <= self._clock.wall()):
            return None
        return grant

    def can_judge(self, digest: str) -> bool:
        """Whether this process knows if a token is valid."""
        return True

    def grants(self) -> dict[str, Grant]:
        return {digest: it for digest in list(self._grants) if (it := self.grant(digest))}

    def set_grants(self, owner: str, grants: Mapping[str, Grant]) -> None:
        """The new ones come first, so that a request in between is not turned away."""
        self._grants.update(grants)
        for digest in self._digests.pop(owner, set()) - grants.keys():
            if (it := self._grants.get(digest)) and it.owner == owner:  # or another has it by now
                del self._grants[digest]
        if grants:
            self._digests[owner] = set(grants)

    def enlist(self, tenant: Tenant) -> None:
        self._by_name[tenant.name] = tenant
        self.set_grants(tenant.name, tenant.plan.grants)
        self.dormant.pop(tenant.name, None)

    def unlist(self, name: str, grants: Mapping[str, Grant]) -> None:
        self.set_grants(name, grants)
        self._by_name.pop(name, None)


def unknown_target(name: str) -> NotFound:
    return NotFound(f"no target is named '{printable(name[:200])}'")


def _without_token(target: Target) -> Tenant:
    backlog = target.worker.backlog
    settings = TargetSettings.model_construct(remote=backlog.remote, branch=backlog.name)
    return Tenant(target, Plan(GitTarget(target.name, backlog.remote), settings, {}, None, []))
