"""The configuration file, and the definition of a target, which the API takes too."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, create_model

from branchworker.events.authors import SERVICE_IDENTITY, parse_author
from branchworker.events.durations import Duration
from branchworker.events.errors import InvalidInput
from branchworker.events.paths import parse_branch
from branchworker.events.text import checked_text, listed, printable
from branchworker.git_target import GitTarget
from branchworker.server.validation import Model, Seconds, blaming, validated
from branchworker.settings import FolderOptions, Option, TargetOptions, share_of
from branchworker.workers.publishing.remote import Remote

DEFAULT_LISTEN = "127.0.0.1:8417"

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})")


def parse_listen(text: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(text.strip())
    if found is None or int(found[3]) > 65535:
        raise InvalidInput(f"write the address as HOST:PORT, such as {DEFAULT_LISTEN}")
    return found[1] or found[2], int(found[3])


def _passing(check: Any) -> AfterValidator:
    """Runs one of the library's own checks, so that its error gets the key's name."""

    def validate(value: object) -> object:
        if value is not None:
            check(value)
        return value

    return AfterValidator(validate)


def _check_location(path: str) -> None:
    if not checked_text(path, "the path", 4096).strip():
        raise InvalidInput("is empty; give a path")


def _not_boolean(size: object) -> object:
    return "" if isinstance(size, bool) else size


Author = Annotated[str, AfterValidator(parse_author)]
_Location = Annotated[str, _passing(_check_location)]
_Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_not_boolean)]
_Delay = Annotated[Seconds, Field(gt=0)]


# Python's types, as TOML and JSON can write them.
_WRITTEN: dict[object, object] = {
    Duration: Seconds,
    Duration | None: Seconds | None,
    Sequence[str]: list[str],
    str | os.PathLike[str]: str,
    str | os.PathLike[str] | None: _Location | None,
}


def _keys_of(*kinds: Any, without: str = "") -> Any:
    """A model with the fields of the library's dataclasses."""
    keys: dict[str, Any] = {}
    for it in (it for kind in kinds for it in fields(kind) if it.name != without):
        written = _WRITTEN.get(it.type, it.type)
        if option := it.metadata.get(Option):
            written = Annotated[written, _passing(option.check), Field(description=option.meaning)]
        default = [] if it.default == () else it.default
        keys[it.name] = written, ... if default is MISSING else default
    return create_model("Keys", __base__=Model, **keys)


class RemoteSettings(_keys_of(Remote, without="token")):  # type: ignore[misc]
    branches: list[Annotated[str, Field(min_length=1)]] | None = None
    """The only branches that its targets may have, as globs."""


class TargetSettings(_keys_of(TargetOptions, FolderOptions)):  # type: ignore[misc]
    remote: str
    """The name of a remote, or a URL or path that holds no credential."""
    token_env: str | None = None
    token_file: _Location | None = None
    read_token_env: str | None = None
    read_token_file: _Location | None = None
    max_backlog: _Size | None = None
    """The most unpublished work that it may have, in bytes."""
    max_rate: Annotated[float, Field(ge=0.001, le=1e9)] | None = None
    """The most edits a second that one process takes for it over HTTP."""
    author: Author | None = None
    """The only author that the target's token may write as, and the author of its folder."""
    folder: _Location | None = None


class Settings(Model):
    state_dir: _Location = "state"
    listen: Annotated[str, _passing(parse_listen)] = DEFAULT_LISTEN
    token_env: str | None = None
    token_file: _Location | None = None
    read_token_env: str | None = None
    read_token_file: _Location | None = None
    metrics_token_env: str | None = None
    metrics_token_file: _Location | None = None
    database: Annotated[str | None, Field(repr=False)] = None
    database_env: str | None = None
    # Those that are not given are left to `Service`, which has the defaults.
    push_cooldown: Seconds | None = None
    committer: Author = SERVICE_IDENTITY
    retry_initial: _Delay | None = None
    retry_max: _Delay | None = None
    buffer_limit: _Size | None = None
    backlog_budget: _Size | None = None
    shutdown_timeout: Seconds | None = None
    remotes: dict[str, RemoteSettings] = Field(default_factory=dict)
    targets: dict[str, TargetSettings] = Field(default_factory=dict)


_RELOADED = {"remotes", "targets", *(it for it in Settings.model_fields if "token_" in it)}


@dataclass(frozen=True)
class Config:
    """Settings, with the name that errors give them and the folder that paths start from."""

    settings: Settings
    source: str
    base: Path
    as_written: Settings | None = None  # in the file, if there is one, before any flag

    @property
    def path_of_file(self) -> Path:
        return self.base / Path(self.source).name

    def reloaded(self) -> "Config":
        if self.as_written is None:
            raise InvalidInput("the service was started without a configuration file")
        return load(self.path_of_file)

    def needs_restart(self, later: "Config") -> list[str]:
        """The keys that differ, of those that only a start reads."""
        keys = (it for it in Settings.model_fields if it not in _RELOADED)
        return [it for it in keys if getattr(self.as_written, it) != getattr(later.as_written, it)]

    @property
    def state_dir(self) -> Path:
        return self.path(self.settings.state_dir).resolve()

    @property
    def database(self) -> str | None:
        settings = self.settings
        if settings.database_env is None:
            return settings.database
        with blaming(self.source):
            if settings.database is not None:
                raise InvalidInput("give database or database_env, not both")
            if not (url := os.environ.get(settings.database_env, "").strip()):
                raise InvalidInput("database_env: that variable is empty or not set")
        return url

    @property
    def service_options(self) -> dict[str, Any]:
        others = {"state_dir", "listen", "database_env", *_RELOADED}
        given = self.settings.model_dump(exclude=others, exclude_none=True)
        return given | {"database": self.database}

    def path(self, text: str) -> Path:
        try:
            return self.base / Path(text).expanduser()
        except RuntimeError:
            raise InvalidInput(f"'{printable(text)}' names the home of an unknown user") from None

    def remotes(self) -> dict[str, Remote]:
        remotes = {}
        for name, settings in self.settings.remotes.items():
            with blaming(f"{self.source}: remotes.{printable(name)}"):
                remotes[name] = self.remote(settings)
        return remotes

    def git_target(self, name: str, settings: TargetSettings) -> GitTarget:
        given = settings.model_dump(exclude_defaults=True, exclude={"author"})
        if settings.folder is None and (stray := list(share_of(FolderOptions, given))):
            raise InvalidInput(f"{stray[0]} applies to a folder; give one")
        with blaming("remote"):
            remote = self.remote_of(settings.remote)
        self.check_is_allowed(settings, remote)
        return GitTarget(name, remote, **share_of(TargetOptions, given))

    def check_is_allowed(self, target: TargetSettings, remote: Remote) -> None:
        """Giving a remote's URL, or a name that is not one of these, is no way around its list."""
        named, branch = self.settings.remotes, parse_branch(target.branch)
        for name in [target.remote] if target.remote in named else named:
            globs = named[name].branches
            if globs is None or any(fnmatchcase(branch, it) for it in globs):
                continue
            if _repositories(self.remote(named[name])) & _repositories(remote):
                allowed = f"only {listed(globs)}" if globs else "no branch"
                raise InvalidInput(
                    printable(f"branch: remote {name} allows {allowed}, not {branch}")
                )

    def remote_of(self, reference: str) -> Remote:
        named = self.settings.remotes
        if reference in named:
            return self.remote(named[reference])
        if not re.search(r"[/:]|\.git\Z", reference):
            known = f"use {listed(list(named))}, or " if named else ""
            raise InvalidInput(
                f"no remote is named '{printable(reference[:200])}'; {known}add it under [remotes]"
            )
        remote = self.remote(RemoteSettings(url=reference))
        if remote.endpoint.has_inline_secret:  # a target's definition may get stored
            raise InvalidInput(
                "this URL holds a credential; define the remote under [remotes], and give its name"
            )
        return remote

    def remote(self, settings: RemoteSettings) -> Remote:
        options = settings.model_dump(exclude={"branches"})
        url, key = settings.url.strip(), settings.signing_key
        if url and ":" not in url.partition("/")[0]:  # Git's own test for a local path
            options["url"] = self.path(url)
        for name in ("token_file", "ssh_key"):
            if options[name] is not None:
                options[name] = self.path(options[name])
        if key is not None and not key.startswith("key::"):
            is_file = "/" in key or settings.signing_format == "ssh" or self.path(key).is_file()
            options["signing_key"] = self.path(key) if is_file else key
        return Remote(**options)


def _repositories(remote: Remote) -> set[str]:
    """Those that it may mean: Git tries a local path with several suffixes."""
    if not (endpoint := remote.endpoint).is_local:
        return {endpoint.canonical}
    url = endpoint.url
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
    return {os.path.realpath(path.rstrip("/") + it) for it in ("", "/.git", ".git", ".git/.git")}


def load(file: Path) -> Config:
    """Checks the keys and values. It reads no secret and no other file."""
    file = file.expanduser()
    with blaming(file):
        try:
            data = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InvalidInput(f"cannot be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InvalidInput("is not UTF-8; save it with that encoding") from None
        except tomllib.TOMLDecodeError as error:
            raise InvalidInput(f"is not valid TOML: {error}") from None
        settings = validated(Settings, data)
        return Config(settings, str(file), file.absolute().parent, settings)


def surroundings_of(config: Path) -> tuple[Path, list[Remote], list[Path]]:
    """The state directory, the remotes and the folders."""
    loaded = load(config)
    remotes, folders = list(loaded.remotes().values()), []
    for name, settings in loaded.settings.targets.items():
        with blaming(f"{loaded.source}: targets.{printable(name)}"):
            remote = loaded.git_target(name, settings).remote
            assert isinstance(remote, Remote)
            remotes.append(remote)
            if settings.folder is not None:
                folders.append(loaded.path(settings.folder))
    return loaded.state_dir, list({it.identity: it for it in remotes}.values()), folders
