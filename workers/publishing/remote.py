"""A remote and how to reach it."""

import os
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from branchworker.admission import Endpoint
from branchworker.events.errors import InvalidInput
from branchworker.workers.commits.sealing import Signing

_REFS_PER_NETWORK_PUSH = 3  # GitLab sends no webhooks for a larger push
_REFS_PER_LOCAL_PUSH = 500


@dataclass(frozen=True, repr=False)
class Remote:
    """With no token and no key, the user's own Git setup authenticates.

    `token_env` and `token_file` are read at each use, so a token can change without a restart.
    `signing_key` is the file of an SSH key, or the id of a GPG key.
    """

    url: str | os.PathLike[str]
    _: KW_ONLY
    token: str | None = None
    token_env: str | None = None
    token_file: str | os.PathLike[str] | None = None
    username: str | None = None
    ssh_key: str | os.PathLike[str] | None = None
    signing_key: str | os.PathLike[str] | None = None
    signing_format: Literal["ssh", "openpgp"] | None = None
    max_refs_per_push: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.url, str | os.PathLike):
            raise InvalidInput(f"a remote is a URL or a path, not {type(self.url).__name__}")
        for name in ("token", "token_env", "username", "token_file", "ssh_key", "signing_key"):
            kinds = str | os.PathLike if name.endswith(("file", "key")) else str
            if (value := getattr(self, name)) is not None and not isinstance(value, kinds):
                raise InvalidInput(f"{name} must be text, not {type(value).__name__}")
        for name in ("token_file", "ssh_key"):
            if (file := getattr(self, name)) is not None:
                object.__setattr__(self, name, _absolute(file))
        self._settle_signing()
        most = self.max_refs_per_push
        if most is not None and (not isinstance(most, int) or most < 1):
            raise InvalidInput(f"max_refs_per_push must be 1 or more, not {most!r}")
        _ = self.endpoint  # fails now, rather than at the first push

    def __repr__(self) -> str:
        return f"Remote({self.endpoint.url!r})"

    @cached_property
    def endpoint(self) -> Endpoint:
        return Endpoint.parse(
            os.fspath(self.url),
            token=self.token,
            token_env=self.token_env,
            token_file=self.token_file,
            username=self.username,
            ssh_key=self.ssh_key,
        )

    @property
    def refs_per_push(self) -> int:
        usual = _REFS_PER_LOCAL_PUSH if self.endpoint.is_local else _REFS_PER_NETWORK_PUSH
        return self.max_refs_per_push or usual

    @property
    def signing(self) -> Signing | None:
        if self.signing_key is None:
            return None
        key = os.fspath(self.signing_key)
        return Signing({"gpg.format": str(self.signing_format), "user.signingKey": key})

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for remotes whose branches may share a push."""
        return self.endpoint, self.signing_key, self.signing_format, self.refs_per_push

    @property
    def local_files(self) -> list[Path]:
        """What must not be published if it lies inside a watched folder."""
        signing_key = self.signing_key if self.signing_format == "ssh" else None
        itself = self.endpoint.canonical if self.endpoint.is_local else None
        return [Path(it) for it in (itself, self.token_file, self.ssh_key, signing_key) if it]

    def logs_in_like(self, other: "Remote") -> bool:
        """Whatever the spelling of the two URLs."""
        respelled = replace(other.endpoint, url=self.endpoint.url)
        return (respelled, other.signing) == (self.endpoint, self.signing)

    def storable(self) -> dict[str, Any]:
        """Enough to reach the remote after a restart, unless that takes a secret held in memory."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return values | {"url": self.endpoint.url, "token": None}

    def _settle_signing(self) -> None:
        if self.signing_format not in (None, "ssh", "openpgp"):
            raise InvalidInput(f"signing_format is 'ssh' or 'openpgp', not {self.signing_format!r}")
        if self.signing_key is None:
            if self.signing_format is not None:
                raise InvalidInput("signing_format is set, but there is no signing_key")
            return
        if not (key := os.fspath(self.signing_key)):
            raise InvalidInput("signing_key is empty")
        is_file = os.sep in key or isinstance(self.signing_key, os.PathLike) or os.path.isfile(key)
        signing_format = self.signing_format or ("ssh" if is_file else "openpgp")
        if signing_format == "ssh" and not key.startswith("key::"):
            key = _absolute(key)
        object.__setattr__(self, "signing_key", key)
        object.__setattr__(self, "signing_format", signing_format)


def _absolute(file: str | os.PathLike[str]) -> str:
    return str(Path(file).expanduser().absolute())
