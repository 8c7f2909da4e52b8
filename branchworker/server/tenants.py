"""The running targets and who may reach them: those of the configuration, and those added later."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loguru import logger

from branchworker.events.errors import (
    BranchworkerError,
    FolderInUse,
    InvalidInput,
    NotFound,
    StateError,
)
from branchworker.events.text import printable
from branchworker.folders.layout import existing
from branchworker.git_target import GitTarget
from branchworker.server import stored_targets, tokens
from branchworker.server.config import Config, Settings, TargetSettings
from branchworker.server.validation import blaming
from branchworker.service import Service
from branchworker.settings import FolderOptions, share_of
from branchworker.target import Target
from branchworker.workers.journal.definitions import Definition
from branchworker.workers.locks import FileLock
from branchworker.workers.publishing.remote import Remote

_REACH = {
    "path": '"" for the root',
    "branch": "the new branch",
    "parent_branch": "null for the remote's HEAD",
    "author": "null to let its token write as anyone",
}


class Configured(BranchworkerError):
    """The target belongs to the configuration file, which the API does not change."""


@dataclass(frozen=True, slots=True, eq=False)
class Tenant:
    target: Target
    remote: Remote
    settings: TargetSettings
    token_digest: str | None
    folder: Path | None
    secret_files: list[Path]

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def origin(self) -> tuple[str, str]:
        """Its remote and branch, as notices name them."""
        backlog = self.target.worker.backlog
        return backlog.remote, backlog.name


class Roster:
    """The targets of a service that only its owner reaches, and that the API cannot change."""

    def __init__(self, service: Service) -> None:
        self._by_name = {it.name: _without_token(it) for it in service.targets}
        self._by_token: dict[str, Tenant] = {}
        self.admin_digest: str | None = None
        self.dormant: dict[str, str] = {}  # stored targets that could not start, and why

    def named(self, name: str) -> Tenant:
        try:
            return self._by_name[name]
        except KeyError:
            raise NotFound(f"no target is named '{printable(name[:200])}'") from None

    def holding(self, token_digest: str) -> Tenant | None:
        return self._by_token.get(token_digest)


class Tenants(Roster):
    """Lookups never block. Changes do, and take turns with those of every other process.

    With `watch` off, folders are checked but not read.
    """

    def __init__(self, service: Service, config: Config, *, watch: bool = True) -> None:
        super().__init__(service)
        self._service = service
        self._journal = service.context.journal
        self._config = config
        self._watch = watch
        self._stored: dict[str, Definition] = {}
        self._revision = 0
        self._watched_by_peer: set[str] = set()
        self._peers: frozenset[int] | None = None  # when those folders were last tried
        self._shared_secrets = _secrets_of(config)
        with blaming(config.source):
            token = tokens.configured(config, config.settings)
        with self._turn():
            token = token or tokens.generated_for_admin(service.state_dir)
            self.admin_digest = tokens.digest(token)
            stored_targets.migrate(self._journal)
            self._start_all()

    @property
    def is_behind(self) -> bool:
        """Whether another process has changed a target. It costs one read of the journal."""
        try:
            return self._journal.definitions_revision() > self._revision
        except StateError:  # then nobody can have changed one
            return False

    @property
    def may_inherit(self) -> bool:
        """Whether a process that was watching one of the folders may have left."""
        return bool(self._watched_by_peer) and self._peers != self._journal.members.peers

    def catch_up(self) -> None:
        with self._turn():
            self._follow()
            if self.may_inherit:
                self._inherit()

    def put(self, name: str, settings: TargetSettings, *, rotate: bool) -> tuple[bool, str | None]:
        """Whether the target is new, and its token if one was generated, never to be seen again."""
        self._check_is_changeable(name)
        with self._turn():
            self._follow()
            before = self._stored.get(name)
            if before is not None:
                _check_reach_is_stated(stored_targets.given_in(before), settings)
            token = kept = None
            if settings.token_env is None and settings.token_file is None:
                kept = before.token_sha256 if before and not rotate else None
                if kept is None:
                    kept = tokens.digest(token := tokens.generate())
            previous = self._by_name.get(name)
            if previous is None or previous.settings != settings:
                self._journal.revoke_uses(name)
            self._start(name, settings, kept)
            try:
                self._store(
                    stored_targets.definition(name, settings.model_dump(exclude_unset=True), kept)
                )
            except BranchworkerError:
                self._restore(name, previous)
                raise
            return before is None, token

    def delete(self, name: str) -> None:
        """What the target has accepted is still published."""
        self._check_is_changeable(name)
        with self._turn():
            self._follow()
            if name not in self.dormant:
                self.named(name)
            self._store(Definition(name))
            self._stop(name)
            self._journal.revoke_uses(name)
            self._journal.forget_target(name).result()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """So that no process starts a target from a definition that another is replacing."""
        try:
            turn = FileLock(path := self._service.state_dir / "targets.lock")
        except OSError as error:
            raise StateError(f"cannot use {path}: {error.strerror}") from None
        with turn:
            turn.take()
            yield

    def _store(self, definition: Definition) -> None:
        self._revision = self._journal.store_definition(definition).result()
        self._note(definition)

    def _note(self, definition: Definition) -> None:
        self.dormant.pop(definition.name, None)
        if definition.settings is None:
            self._stored.pop(definition.name, None)
        else:
            self._stored[definition.name] = definition

    def _start_all(self) -> None:
        configured = self._config.settings.targets
        for name, settings in configured.items():
            with blaming(f"{self._config.source}: targets.{printable(name)}"):
                self._start(name, settings, None)
        # Kept, its old token would come back to life on the day that the file drops the target.
        for stored in self._journal.definitions_after(0)[1]:
            if stored.name in configured and stored.settings is not None:
                self._journal.store_definition(Definition(stored.name)).result()
        self._follow()

    def _follow(self) -> None:
        revision, changed = self._journal.definitions_after(self._revision)
        changed = [it for it in changed if it.name not in self._config.settings.targets]
        for stored in changed:  # all first, since two may have swapped their paths
            if (known := self._stored.get(stored.name)) and known.settings != stored.settings:
                self._stop(stored.name)
            self._note(stored)
        for stored in changed:
            if stored.settings is not None:
                with self._or_dormant(stored.name):
                    self._start(
                        stored.name, stored_targets.settings_of(stored), stored.token_sha256
                    )
        self._revision = revision  # last, so that requests wait until here

    def _inherit(self) -> None:
        self._peers = self._journal.members.peers
        for name in list(self._watched_by_peer):
            tenant = self._by_name[name]
            with self._or_dormant(name):
                self._watch_folder(tenant.target, tenant.settings, tenant.folder)

    @contextmanager
    def _or_dormant(self, name: str) -> Iterator[None]:
        try:
            yield
        except BranchworkerError as error:  # only a running service can put it right
            self._stop(name)
            self.dormant[name] = str(error)
            logger.error("Target {} is not running: {}. PUT it again, or DELETE it.", name, error)

    def _stop(self, name: str) -> None:
        if name in self._by_name:
            self._unlist(name)
            self._service.remove_target(name, forget=False)

    def _start(self, name: str, settings: TargetSettings, generated: str | None) -> None:
        """Takes the place of a target of that name, which stays if this fails."""
        config, previous = self._config, self._by_name.get(name)
        definition = config.git_target(name, settings)
        token = tokens.configured(config, settings)
        digest = tokens.digest(token) if token else generated
        self._check_is_unique(digest, previous)
        remote = definition.remote
        assert isinstance(remote, Remote)
        secrets = [*_token_files(config, settings), *_secret_files(remote)]
        folder = self._checked_folder(settings, secrets)
        if previous is not None and previous.settings == settings:
            self._list(replace(previous, token_digest=digest))
            return
        if previous is not None:
            self._service.remove_target(name, forget=False)
        try:
            target = self._add(definition, settings, folder)
        except BranchworkerError:
            if previous is not None:
                self._revive(previous)
            raise
        self._list(Tenant(target, remote, settings, digest, folder, secrets))

    def _add(self, definition: GitTarget, settings: TargetSettings, folder: Path | None) -> Target:
        target = self._service.add_target(definition)
        self._peers = None
        try:
            self._watch_folder(target, settings, folder)
        except BranchworkerError:
            self._service.remove_target(target.name, forget=False)
            raise
        return target

    def _watch_folder(self, target: Target, settings: TargetSettings, folder: Path | None) -> None:
        """One process watches it. The others take the target's writes, and stand by."""
        self._watched_by_peer.discard(target.name)
        if folder is None or not self._watch:
            return
        try:
            with blaming("folder"):
                target.watch(folder, **share_of(FolderOptions, dict(settings)))
        except FolderInUse:
            self._watched_by_peer.add(target.name)

    def _restore(self, name: str, previous: Tenant | None) -> None:
        self._service.remove_target(name, forget=False)
        if previous is None:
            self._unlist(name)
        else:
            self._revive(previous)

    def _revive(self, tenant: Tenant) -> None:
        try:
            definition = self._config.git_target(tenant.name, tenant.settings)
            self._list(
                replace(tenant, target=self._add(definition, tenant.settings, tenant.folder))
            )
        except BranchworkerError as error:
            self._unlist(tenant.name)
            self.dormant[tenant.name] = str(error)

    def _list(self, tenant: Tenant) -> None:
        """The new entries come first, so that a request in between is not turned away."""
        previous = self._by_name.get(tenant.name)
        self._by_name[tenant.name] = tenant
        if tenant.token_digest is not None:
            self._by_token[tenant.token_digest] = tenant
        if previous and previous.token_digest not in (None, tenant.token_digest):
            del self._by_token[str(previous.token_digest)]

    def _unlist(self, name: str) -> None:
        self._watched_by_peer.discard(name)
        if (digest := self._by_name.pop(name).token_digest) is not None:
            del self._by_token[digest]

    def _check_is_changeable(self, name: str) -> None:
        if name in self._config.settings.targets:
            raise Configured(f"target {name} is defined in {self._config.source}; change it there")

    def _check_is_unique(self, digest: str | None, previous: Tenant | None) -> None:
        holder = self._by_token.get(digest or "")
        if digest == self.admin_digest or holder not in (None, previous):
            owner = f"target {holder.name}" if holder else "the admin"
            raise InvalidInput(f"its token is also that of {owner}; give it one of its own")

    def _checked_folder(self, settings: TargetSettings, secrets: list[Path]) -> Path | None:
        if settings.folder is None:
            return None
        with blaming("folder"):
            folder = existing(self._config.path(settings.folder))
            others = (file for it in self._by_name.values() for file in it.secret_files)
            for file in {*secrets, *self._shared_secrets, *others}:
                if file.resolve().is_relative_to(folder):
                    raise InvalidInput(f"it would publish the secret in {file}; move that file")
        return folder


def _without_token(target: Target) -> Tenant:
    url = target.worker.backlog.remote
    return Tenant(target, Remote(url), TargetSettings(remote=url), None, None, [])


def _check_reach_is_stated(before: dict[str, Any], after: TargetSettings) -> None:
    """The token is kept, so a key that is merely left out must not take it somewhere else."""
    for key, how_to_lift in _REACH.items():
        present = before.get(key, TargetSettings.model_fields[key].default)
        if key not in after.model_fields_set and present != getattr(after, key):
            raise InvalidInput(
                f"{key}: is missing, and the target has '{printable(present)}'; give that to keep"
                f" it, or {how_to_lift}"
            )


def _secrets_of(config: Config) -> list[Path]:
    """The files that hold one, which includes the configuration if a URL in it has a password."""
    remotes = config.remotes().values()
    files = _token_files(config, config.settings, *config.settings.targets.values())
    files += [file for remote in remotes for file in _secret_files(remote)]
    if any(remote.endpoint.has_inline_secret for remote in remotes):
        files.append(Path(config.source))
    return files


def _token_files(config: Config, *owners: Settings | TargetSettings) -> list[Path]:
    return [config.path(it.token_file) for it in owners if it.token_file is not None]


def _secret_files(remote: Remote) -> list[Path]:
    return [file for file in remote.local_files if not file.is_dir()]
