"""A remote repository together with the way to log in to it."""

import base64
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from branchworker.admission.address import parse_address
from branchworker.admission.failures import Failure, GitError
from branchworker.admission.redaction import remember_secret
from branchworker.events.errors import InvalidInput

# GitHub requires this name for app tokens. GitLab and Gitea take any name with an access token.
_TOKEN_USERNAME = "x-access-token"
# In https://something@host, this much is surely a token. Less may be a login name, which
# Bitbucket and Azure put in their clone URLs.
_SURELY_A_TOKEN = re.compile(r"(?=.*\d)[^@]{20,}")
_PERHAPS_A_TOKEN = re.compile(r"[^@]{8,}")
_EMPTY_PASSWORD_HELPER = "!f() { echo password=; }; f"
# printf is built into the shell, so the login is among no process's arguments.
_LOGIN = "BRANCHWORKER_GIT_LOGIN"
_LOGIN_HELPER = f'!f() {{ test "$1" != get || printf "%s\\n" "${_LOGIN}"; }}; f'
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LONGEST_TOKEN = 64 * 1024


class Credentials(NamedTuple):
    """What logs Git in over HTTP. The settings are secret too: pass them by environment only."""

    config: list[tuple[str, str]]
    variables: dict[str, str]


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Made by `parse`. Two are equal when both the URL and the credentials are.

    `url` is what to give Git, and holds no credential. `canonical` is the same for every spelling
    of a repository. `host` is `host:port`, or the path of a local repository.
    """

    url: str
    canonical: str = field(compare=False, repr=False)
    host: str = field(compare=False, repr=False)
    scheme: str = field(compare=False, repr=False)
    token_env: str | None = field(repr=False)
    token_file: Path | None = field(repr=False)
    ssh_key: Path | None = field(repr=False)
    _username: str | None = field(repr=False)
    _token: str | None = field(repr=False)
    _url_user: str | None = field(repr=False)
    _up_front: bool = field(default=True, compare=False, repr=False)

    @classmethod
    def parse(
        cls,
        url: str | os.PathLike[str],
        *,
        token: str | None = None,
        token_env: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        username: str | None = None,
        ssh_key: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Raises `InvalidInput`. `token_env`, `token_file` and `ssh_key` are read at each use."""
        address = parse_address(os.fspath(url))
        sources = sum(it is not None for it in (token, token_env, token_file, address.password))
        if sources > 1:
            raise InvalidInput(
                "give only one of token, token_env, token_file and a password in the URL"
            )
        if (sources or username) and address.scheme not in ("http", "https"):
            raise InvalidInput("a token or username needs an http:// or https:// remote")
        if ssh_key is not None and address.scheme != "ssh":
            raise InvalidInput("ssh_key needs an ssh remote, such as git@example.com:site.git")
        if token is not None and not token.strip():
            raise InvalidInput("the token is empty")
        if token_env is not None and not _VARIABLE_NAME.fullmatch(token_env):
            raise InvalidInput("token_env must be the name of an environment variable")
        if username and re.search(r"[:\x00-\x1f]", username):
            raise InvalidInput("a username cannot contain ':' or a control character")
        endpoint = cls(
            url=address.url,
            canonical=address.canonical,
            host=address.host,
            scheme=address.scheme,
            token_env=token_env,
            token_file=_absolute(token_file),
            ssh_key=_absolute(ssh_key),
            _username=username or (address.user if sources else None),
            _token=token.strip() if token else address.password,
            _url_user=None if sources else address.user,
        )
        endpoint._remember_inline_secrets()
        return endpoint

    @property
    def is_local(self) -> bool:
        return self.scheme == "file"

    @property
    def has_inline_secret(self) -> bool:
        """Whether the arguments of `parse` held a secret, rather than said where to find one."""
        return self._token is not None or self._url_user is not None

    def for_git_lfs(self) -> Self:
        """For a command that may start Git LFS, which logs every GIT_* variable when it fails.

        Settings travel in those, so the token is left to a helper, at the cost of a 401. Git LFS
        would also send our header beside the server's own for an upload, which nginx refuses.
        """
        return replace(self, _up_front=False)

    def credentials(self) -> Credentials:
        self._remember_inline_secrets()
        if token := self._current_token():
            remember_secret(token)
            return self._login(self._username or _TOKEN_USERNAME, token)
        if self._url_user and _SURELY_A_TOKEN.fullmatch(self._url_user):
            return self._login(self._url_user, "")
        name = self._url_user or self._username
        config = [(f"credential.{self.url}.username", name)] if name else []
        if self._url_user:
            # If none of the user's helpers knows this name, try it as a token.
            config.append((f"credential.{self.url}.helper", _EMPTY_PASSWORD_HELPER))
        return Credentials(config, {})

    def _login(self, username: str, password: str) -> Credentials:
        encoded = base64.b64encode(os.fsencode(f"{username}:{password}")).decode()
        remember_secret(encoded)
        parts = urlsplit(self.url)
        helper = f"credential.{parts.scheme}://{parts.netloc}.helper"
        header = f"http.{self.url}.extraHeader"
        config = [
            # An empty value clears the list, so no other account is tried at this host.
            (helper, ""),
            (header, ""),
            # Git would go on sending the login to whichever host a redirect names.
            (f"http.{self.url}.followRedirects", "false"),
        ]
        if self._up_front:  # which saves the round trip for a 401
            return Credentials([*config, (header, f"Authorization: Basic {encoded}")], {})
        lfs_url = f"{self.url.rstrip('/').removesuffix('.git')}.git/info/lfs"
        config += [
            (helper, _LOGIN_HELPER),
            (f"http.{lfs_url}.extraHeader", ""),
            (f"lfs.{lfs_url}.access", "basic"),
        ]
        return Credentials(config, {_LOGIN: f"username={username}\npassword={password}"})

    def _remember_inline_secrets(self) -> None:
        if self._token:
            remember_secret(self._token)
        if self._url_user and _PERHAPS_A_TOKEN.fullmatch(self._url_user):
            remember_secret(self._url_user)
        # As in https://TOKEN:x-oauth-basic@host.
        if self._username and _SURELY_A_TOKEN.fullmatch(self._username):
            remember_secret(self._username)

    def _current_token(self) -> str | None:
        if self.token_env is not None:
            token = os.environ.get(self.token_env, "").strip()
            problem = f"the environment variable {self.token_env} is empty or not set"
        elif self.token_file is not None:
            token, problem = _read_token(self.token_file)
        else:
            return self._token
        if not token:
            raise GitError(Failure.AUTHENTICATION, problem, remedy="Put the token there.")
        return token


def _read_token(path: Path) -> tuple[str, str]:
    """The token, and what to say should it be empty."""
    try:
        with path.open("rb") as file:
            token = os.fsdecode(file.read(_LONGEST_TOKEN)).strip()
    except OSError as error:
        return "", f"cannot read the token file {path}: {error.strerror}"
    return token, f"the token file {path} is empty"


def _absolute(path: str | os.PathLike[str] | None) -> Path | None:
    if path is None:
        return None
    if not os.fspath(path) or "\0" in os.fspath(path):
        raise InvalidInput("token_file and ssh_key must be paths of files")
    return Path(os.path.abspath(os.path.expanduser(path)))
