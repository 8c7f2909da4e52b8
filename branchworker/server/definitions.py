"""What is defined at one moment: the configuration file, and what was added over HTTP.

In the journal, a target's row has its name. The other rows have a `/`, which no such name has.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from branchworker.events.errors import InvalidInput
from branchworker.events.text import printable
from branchworker.folders.layout import existing
from branchworker.server import secret_files, tokens
from branchworker.server.config import Config, RemoteSettings, TargetSettings
from branchworker.server.roster import Plan
from branchworker.server.tokens import Digests, Ring
from branchworker.server.validation import blaming, validated
from branchworker.workers.journal.definitions import Definition
from branchworker.workers.publishing.remote import Remote

REMOTES = "remotes/"
TOKENS = "tokens/"
RELOAD = "reload/"  # each new revision of it has every process read its file again


def row(name: str, given: Mapping[str, Any], token_sha256: str | None = None) -> Definition:
    # Unlike pydantic's encoder, this one can write a path that is not UTF-8.
    return Definition(name, json.dumps(given), token_sha256)


def ring_row(owner: str, ring: Ring) -> Definition:
    name = TOKENS + owner
    return Definition(name) if ring == Ring() else row(name, ring._asdict())


@dataclass(frozen=True)
class Definitions:
    file: Config
    stored: Mapping[str, Definition] = field(default_factory=dict)

    def after(self, rows: Iterable[Definition], file: Config | None = None) -> "Definitions":
        stored = {**self.stored, **{it.name: it for it in rows}}
        kept = {name: it for name, it in stored.items() if it.settings is not None}
        return Definitions(file or self.file, kept)

    def given(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.stored[name].settings or "{}")) if name in self.stored else {}

    @property
    def configured_targets(self) -> Mapping[str, TargetSettings]:
        return self.file.settings.targets

    @property
    def stored_targets(self) -> list[str]:
        return [it for it in self.stored if "/" not in it and it not in self.configured_targets]

    def has_target(self, name: str) -> bool:
        return name in self.configured_targets or ("/" not in name and name in self.stored)

    def place_of(self, target: str) -> str:
        """As errors name it."""
        name = printable(target[:200])
        is_configured = target in self.configured_targets
        return f"{self.file.source}: targets.{name}" if is_configured else f"target {name}"

    @cached_property
    def merged(self) -> Config:
        """With the stored remotes, which only stored targets may name."""
        remotes = {
            name.removeprefix(REMOTES): validated(RemoteSettings, self.given(name))
            for name in self.stored
            if name.startswith(REMOTES)
        }
        settings = self.file.settings
        update = {"remotes": remotes | settings.remotes}
        return replace(self.file, settings=settings.model_copy(update=update))

    @cached_property
    def secret_files(self) -> list[Path]:
        return secret_files.of_service(self.merged)

    def added_remotes(self) -> list[Remote]:
        """Those that were added over HTTP, by name or as a target's URL."""
        stored = [it.removeprefix(REMOTES) for it in self.stored if it.startswith(REMOTES)]
        used = [self.given(it)["remote"] for it in self.stored_targets]
        references = (it for it in (*stored, *used) if it not in self.file.settings.remotes)
        return list(map(self.merged.remote_of, dict.fromkeys(references)))

    def overridden(self) -> list[Definition]:
        """Ends what the file has taken over, or old tokens would revive when it drops them."""
        targets = [it for it in self.configured_targets if it in self.stored]
        names = [*targets, *(TOKENS + it for it in targets)]
        names += [REMOTES + it for it in self.file.settings.remotes]
        return [Definition(it) for it in names if it in self.stored]

    def users_of(self, remote: str) -> list[str]:
        configured = [name for name, it in self.configured_targets.items() if it.remote == remote]
        return configured + [it for it in self.stored_targets if self.given(it)["remote"] == remote]

    def ring(self, owner: str) -> Ring:
        given = self.given(TOKENS + owner)
        return Ring(given.get("read"), tuple(map(tuple, given.get("retired", ()))))

    def keeps_token(self, target: str, digest: str) -> bool:
        """Whether the journal, rather than a file, says that it is this stored target's."""
        if target not in self.stored or target in self.configured_targets:
            return False
        ring = self.ring(target)
        return digest in (
            self.stored[target].token_sha256,
            ring.read,
            *(it[0] for it in ring.retired),
        )

    def admin_digests(self, state_dir: Path) -> Digests:
        file = self.file
        digests = tokens.configured(file, file.settings)
        if "write" not in digests:
            if file.settings.database or file.settings.database_env:
                raise InvalidInput(
                    "with a database, each replica would generate another admin token; say where"
                    " it is with token_env or token_file"
                )
            digests["write"] = tokens.digest(tokens.generated_for_admin(state_dir))
        return digests

    def plan(self, name: str, digests: Digests | None = None) -> Plan | None:
        """It reads the target's tokens, unless their `digests` are given."""
        if name in self.configured_targets:
            return self._plan(self.file, name, self.configured_targets[name], digests)
        if not self.has_target(name):
            return None
        return self._plan(self.merged, name, validated(TargetSettings, self.given(name)), digests)

    def _plan(
        self, config: Config, name: str, settings: TargetSettings, digests: Digests | None
    ) -> Plan:
        definition, ring = config.git_target(name, settings), self.ring(name)
        assert isinstance(definition.remote, Remote)
        self.file.check_is_allowed(settings, definition.remote)  # it may be a stored one's URL too
        if digests is None:
            digests = tokens.configured(config, settings)
            if name not in self.configured_targets:
                if generated := self.stored[name].token_sha256:
                    digests.setdefault("write", generated)
                if ring.read:
                    digests.setdefault("read", ring.read)
        folder = None
        if settings.folder is not None:
            with blaming("folder"):
                folder = existing(config.path(settings.folder))
        secrets = secret_files.of_target(config, settings, definition)
        return Plan(definition, settings, tokens.grants(name, digests, ring), folder, secrets)
