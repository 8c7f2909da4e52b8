"""Adding batch mode, a key and a shared connection to the user's own ssh command.

Having no terminal already rules out a prompt. Batch mode also keeps ssh from answering a password
prompt with empty passwords, which gets a client banned.
"""

import os
import shlex
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from branchworker.admission.address import parse_address
from branchworker.admission.connections import (
    SshConnections,
    forbids_sharing,
    has_own_path,
    host_of,
    sharing_options,
)
from branchworker.admission.endpoint import Endpoint
from branchworker.admission.failures import Failure, GitError
from branchworker.admission.ssh_config import files_of, without_key_options, without_keys
from branchworker.events.errors import InvalidInput

_SETTING_LIFETIME = 60.0
_GIT_SETTINGS = r"^(core\.sshcommand|url\..*\.(push)?insteadof)$"
_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")

Ask = Callable[[str, Sequence[str]], str]
"""Runs a program as the Git command will be run, and gives its output."""


class SshCommand(NamedTuple):
    text: str | None  # for GIT_SSH_COMMAND, or None to leave the choice to Git
    socket: Path | None = None  # of the shared connection


class SshCommands:
    """Remembers the user's settings for a while, so that a push does not cost more processes.

    Git and ssh themselves are asked, because a setting often sits behind a conditional include.
    """

    def __init__(self) -> None:
        self._answers: dict[Hashable, str] = {}
        self._expiry = 0.0

    def forget(self) -> None:
        self._answers = {}

    @contextmanager
    def command(
        self,
        args: Sequence[str],
        cwd: Path | None,
        environment: Mapping[str, str],
        endpoint: Endpoint,
        connections: SshConnections | None,
        ask: Ask,
    ) -> Iterator[SshCommand]:
        """Valid inside the block."""
        options, key = _global_options(args), endpoint.ssh_key
        listing = self._remembered(
            (options, cwd, hash(frozenset(environment.items()))),
            lambda: ask("git", [*options, "config", "-z", "--get-regexp", _GIT_SETTINGS]),
        )
        config = [entry.partition("\n")[::2] for entry in listing.split("\0")]
        own = (
            environment.get("GIT_SSH_COMMAND")
            or dict(config).get("core.sshcommand")
            or shlex.quote(environment.get("GIT_SSH") or "ssh")
        )
        is_openssh = _is_openssh(own)
        command = f"{without_key_options(own) if key and is_openssh else own} -o BatchMode=yes"
        if key is not None:
            if not os.access(key, os.R_OK):
                problem = f"cannot read the ssh key {key}"
                raise GitError(Failure.AUTHENTICATION, problem, remedy="Put the key there.")
            command += f" -o IdentitiesOnly=yes -i {shlex.quote(str(key))}"
        # The user's own master may have logged in with another key.
        unshared = SshCommand(f"{command} -S none" if key else command)
        if not is_openssh:  # a wrapper or plink may not know OpenSSH's options
            yield unshared if key else SshCommand(None)
            return
        urls, chosen = _ssh_urls(endpoint.url, config), unshared
        if connections is not None:
            with suppress(OSError):  # with nowhere to put a socket, each command connects
                by_url = {it: self._settings(connections, command, it, cwd, ask) for it in urls}
                if not any(
                    forbids_sharing(it) or (has_own_path(it) and not key) for it in by_url.values()
                ) and (socket := connections.socket_for(by_url, cwd, environment)):
                    sharing = sharing_options(socket, by_url.values())
                    chosen = SshCommand(f"{command} {sharing}", socket)
        files = files_of(own, cwd) if key else []
        with ExitStack() as stack:
            try:
                keyless = stack.enter_context(without_keys(files, [host_of(it) for it in urls]))
            except OSError as error:
                raise GitError(Failure.OTHER, f"cannot copy the ssh settings: {error}") from None
            if keyless is not None:  # the last -F wins
                chosen = chosen._replace(text=f"{chosen.text} -F {shlex.quote(str(keyless))}")
            yield chosen

    def _settings(
        self, connections: SshConnections, command: str, url: str, cwd: Path | None, ask: Ask
    ) -> list[str]:
        return self._remembered(
            (command, url, cwd),
            lambda: connections.settings(command, url, cwd, lambda line: ask("sh", ["-c", line])),
        ).splitlines()

    def _remembered(self, context: Hashable, ask: Callable[[], str]) -> str:
        if time.monotonic() > self._expiry:
            self.forget()
            self._expiry = time.monotonic() + _SETTING_LIFETIME
        answer = self._answers.get(context)
        if answer is None:
            answer = self._answers[context] = ask().strip()
        return answer


def _global_options(args: Sequence[str]) -> tuple[str, ...]:
    """The arguments before the subcommand, which may choose the repository."""
    end = 0
    while end < len(args) and args[end].startswith("-"):
        end += 2 if args[end] in _OPTIONS_WITH_VALUE else 1
    return tuple(args[:end])


def _ssh_urls(url: str, config: Sequence[tuple[str, str]]) -> list[str]:
    """Where Git may connect: the URL as it is, as a clone's is, or rewritten to fetch or push."""
    urls = [url]
    for kind in (".insteadof", ".pushinsteadof"):
        rules = [it for it in config if it[0].endswith(kind) and url.startswith(it[1])]
        if rules:
            name, start = max(rules, key=lambda rule: len(rule[1]))
            rewritten = name.removeprefix("url.").removesuffix(kind) + url.removeprefix(start)
            with suppress(InvalidInput):
                if parse_address(rewritten).scheme == "ssh":
                    urls.append(rewritten)
    return urls


def _is_openssh(command: str) -> bool:
    try:
        return os.path.basename(shlex.split(command)[0]) == "ssh"
    except (ValueError, IndexError):
        return False
