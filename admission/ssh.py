"""Adding batch mode, a key and a shared connection to the user's own ssh command.

Having no terminal already rules out a prompt. Batch mode also keeps ssh from answering a password
prompt with empty passwords, which gets a client banned.
"""

import os
import shlex
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from branchworker.admission.connections import (
    SshConnections,
    forbids_sharing,
    has_own_path,
    sharing_options,
)
from branchworker.admission.endpoint import Endpoint
from branchworker.admission.failures import Failure, GitError

_SETTING_LIFETIME = 60.0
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

    def command(
        self,
        args: Sequence[str],
        cwd: Path | None,
        environment: Mapping[str, str],
        endpoint: Endpoint,
        connections: SshConnections | None,
        ask: Ask,
    ) -> SshCommand:
        options, key, url = _global_options(args), endpoint.ssh_key, endpoint.url
        own = (
            environment.get("GIT_SSH_COMMAND")
            or self._remembered(
                (options, cwd, hash(frozenset(environment.items()))),
                lambda: ask("git", [*options, "config", "--get", "core.sshCommand"]),
            )
            or shlex.quote(environment.get("GIT_SSH") or "ssh")
        )
        command = f"{own} -o BatchMode=yes"
        if key is not None:
            if not os.access(key, os.R_OK):
                problem = f"cannot read the ssh key {key}"
                raise GitError(Failure.AUTHENTICATION, problem, remedy="Put the key there.")
            command += f" -o IdentitiesOnly=yes -i {shlex.quote(str(key))}"
        # The user's own master may have logged in with another key.
        unshared = SshCommand(f"{command} -S none" if key else command)
        if not _is_openssh(own):  # a wrapper or plink may not know OpenSSH's options
            return unshared if key else SshCommand(None)
        socket = None
        if connections is not None:
            with suppress(OSError):  # with nowhere to put a socket, each command connects
                settings = self._remembered(
                    (command, url, cwd),
                    lambda: connections.settings(
                        command, url, cwd, lambda line: ask("sh", ["-c", line])
                    ),
                ).splitlines()
                if not forbids_sharing(settings) and (key or not has_own_path(settings)):
                    socket = connections.socket_for(settings, url, cwd, environment)
        return SshCommand(f"{command} {sharing_options(socket)}", socket) if socket else unshared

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


def _is_openssh(command: str) -> bool:
    try:
        return os.path.basename(shlex.split(command)[0]) == "ssh"
    except (ValueError, IndexError):
        return False
