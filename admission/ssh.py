"""Adding batch mode and a key to the user's own ssh command.

Having no terminal already rules out a prompt. Batch mode also keeps ssh from answering a password
prompt with empty passwords, which gets a client banned.
"""

import os
import shlex
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from branchworker.admission.failures import Failure, GitError

_SETTING_LIFETIME = 60.0
_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")

Ask = Callable[[Sequence[str]], bytes]


class SshCommands:
    """Remembers `core.sshCommand` for a while, so that a push does not cost a second process.

    Git itself is asked, because the setting often sits behind a conditional include.
    """

    def __init__(self) -> None:
        self._settings: dict[Hashable, str] = {}
        self._expiry = 0.0

    def forget(self) -> None:
        self._settings = {}

    def batch_command(
        self,
        args: Sequence[str],
        cwd: Path | None,
        environment: Mapping[str, str],
        key: Path | None,
        ask_git: Ask,
    ) -> str | None:
        """A value for GIT_SSH_COMMAND, or None to leave the choice to Git."""
        command = (
            environment.get("GIT_SSH_COMMAND")
            or self._setting(_global_options(args), cwd, environment, ask_git)
            or shlex.quote(environment.get("GIT_SSH") or "ssh")
        )
        if key is not None:
            if not os.access(key, os.R_OK):
                problem = f"cannot read the ssh key {key}"
                raise GitError(Failure.AUTHENTICATION, problem, remedy="Put the key there.")
            return f"{command} -o BatchMode=yes -o IdentitiesOnly=yes -i {shlex.quote(str(key))}"
        # A wrapper or plink may not know OpenSSH's options.
        return f"{command} -o BatchMode=yes" if _is_openssh(command) else None

    def _setting(
        self, options: tuple[str, ...], cwd: Path | None, environment: Mapping[str, str], ask: Ask
    ) -> str:
        if time.monotonic() > self._expiry:
            self.forget()
            self._expiry = time.monotonic() + _SETTING_LIFETIME
        context = (options, cwd, hash(frozenset(environment.items())))
        setting = self._settings.get(context)
        if setting is None:
            setting = os.fsdecode(ask([*options, "config", "--get", "core.sshCommand"])).strip()
            self._settings[context] = setting
        return setting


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
