"""Running Git: wait for a slot, set up the environment, run, and classify what went wrong."""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from branchworker.admission.actor import shared_admission
from branchworker.admission.cancellation import Cancellation
from branchworker.admission.connections import SshConnections, adopt, retire
from branchworker.admission.endpoint import Endpoint
from branchworker.admission.environment import git_environment
from branchworker.admission.failures import Failure, GitError
from branchworker.admission.process import run_process
from branchworker.admission.redirects import is_unfollowed_redirect, with_new_url
from branchworker.admission.result import GitResult
from branchworker.admission.ssh import SshCommand, SshCommands
from branchworker.admission.ticket import Ticket
from branchworker.admission.work import Budget, WorkClass
from branchworker.events.errors import BranchworkerError, InvalidInput

OLDEST_GIT = (2, 39)

_NETWORK_BUDGET = Budget()
# Local commands such as a repack are silent for as long as they work.
_LOCAL_BUDGET = Budget(idle=None)

_ssh_commands = SshCommands()


def run_git(
    args: Sequence[str],
    *,
    work: WorkClass,
    cwd: Path | None = None,
    config: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | Iterable[bytes] | None = None,
    endpoint: Endpoint | None = None,
    budget: Budget | None = None,
    cancel: Cancellation | None = None,
    check: bool = True,
) -> GitResult:
    """Run `git *args` on the calling thread, once there is a slot for it.

    `endpoint` marks a network command and supplies its credentials; naming the remote is up to
    `args` or `config`. An iterable `stdin` is read as Git takes it, while the slot is held, so it
    must not run Git itself.

    Raises `AdmissionCancelled`, and `GitError` for a timeout, a failure to start, a missing
    credential or, with `check`, a non-zero exit status.
    """
    if isinstance(args, str) or any("\0" in str(argument) for argument in args):
        raise InvalidInput("Git's arguments must be a list of strings without NUL characters")
    cancellation = cancel or Cancellation()
    run = functools.partial(
        run_process,
        cwd=cwd,
        budget=budget or (_NETWORK_BUDGET if endpoint else _LOCAL_BUDGET),
        cancellation=cancellation,
    )
    with shared_admission().slot(Ticket(WorkClass(work), cancellation)), ExitStack() as stack:
        # Read after the wait, in which a token may have been replaced.
        login, secrets = endpoint.credentials() if endpoint else ([], {})
        environment = git_environment([*(config or {}).items(), *login], {**(env or {}), **secrets})
        ssh = SshCommand(None)
        if endpoint and endpoint.scheme == "ssh":

            def ask(program: str, question: Sequence[str]) -> str:
                answer = run(question, program=program, environment=environment, stdin=None)
                return os.fsdecode(answer.stdout)

            connections = SshConnections.of(cancellation)
            ssh = stack.enter_context(
                _ssh_commands.command(args, cwd, environment, endpoint, connections, ask)
            )
        if ssh.text is not None:
            environment["GIT_SSH_COMMAND"] = ssh.text
        try:
            result = run(args, environment=environment, stdin=stdin)
        finally:
            if ssh.socket:
                adopt(ssh.socket)
        if endpoint and is_unfollowed_redirect(result):
            result = with_new_url(result, endpoint, environment, run)
    if endpoint and result.returncode != 0:
        # The user may be about to put a setting right, or another key into the agent.
        _ssh_commands.forget()
        if ssh.socket and result.error().kind in (Failure.AUTHENTICATION, Failure.NETWORK):
            retire(ssh.socket)
    if check and result.returncode != 0:
        raise result.error()
    return result


@functools.cache
def require_git() -> tuple[int, ...]:
    """Git's version. Raises `BranchworkerError` if Git is missing or too old."""
    needed = "branchworker needs Git {}.{} or later".format(*OLDEST_GIT)
    try:
        banner = run_git(["version"], work=WorkClass.LIFECYCLE).stdout.decode(errors="replace")
    except GitError as error:
        raise BranchworkerError(f"{needed}. {error}") from None
    number = re.search(r"\d+\.\d+(\.\d+)?", banner)
    version = tuple(map(int, number[0].split("."))) if number else ()
    if version < OLDEST_GIT:
        raise BranchworkerError(f"{needed}, but the one on PATH says {banner.strip()!r}")
    return version
