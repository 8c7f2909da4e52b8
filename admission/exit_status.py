"""Learning how Git ended, in a host program that takes its children's exit statuses.

gunicorn's master waits for any child, and under SIG_IGN the system keeps no status at all. There, a
shell stands between us and Git, and reports the status in the output. The shell itself ends with 0,
so the host cannot take Git's status for that of a worker that failed to boot.
"""

import os
import shutil
import signal
import sys
from collections.abc import Mapping

from branchworker.admission.failures import Failure, GitError
from branchworker.system.processes import status_after_reaping

# Git must wait for children of its own, and bash would pass SIG_IGN on to it.
_WITH_DEFAULT_SIGNALS = """
import os, signal, sys
for number in signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""

_host_may_wait = False  # with no handler to show for it, as by os.wait()


class ExitStatus:
    """Of one command, which is to be started as `self.command`."""

    def __init__(self, command: list[str], environment: Mapping[str, str]) -> None:
        self.command = command
        self._mark = b""
        self._waited: int | None = None
        handler = signal.getsignal(signal.SIGCHLD)
        if handler is signal.SIG_DFL and not _host_may_wait:
            return
        if shutil.which(command[0], path=environment.get("PATH", os.defpath)):  # or it cannot start
            self._mark = (mark := os.urandom(16).hex()).encode()
            self.command = ["/bin/sh", "-c", f'"$@"; printf {mark}%03d $?', "sh", *command]
            if handler is signal.SIG_IGN:
                self.command[:0] = [sys.executable, "-I", "-S", "-c", _WITH_DEFAULT_SIGNALS]

    def collect(self, child: int, exit_descriptor: int | None) -> bool:
        """Whether it has ended. `Popen.poll` would report a status that was taken as 0."""
        status: int | None
        try:
            ended, status = os.waitpid(child, os.WNOHANG)
            if not ended:
                return False
        except ChildProcessError:
            _expect_host_to_wait()
            status = None if exit_descriptor is None else status_after_reaping(exit_descriptor)
        if status is not None:
            self._waited = os.waitstatus_to_exitcode(status)
        return True

    def split(self, output: bytes, stderr: str) -> tuple[int, bytes]:
        """The status, and Git's own output. Raises `GitError` if nobody can tell how it ended."""
        if self._mark and self._mark in output:
            before, _, after = output.rpartition(self._mark)
            return int(after[:3]), before + after[3:]
        if self._waited is None or (self._mark and not self._waited):
            detail = "the program that runs branchworker took Git's exit status"
            raise GitError(Failure.OTHER, detail, stderr, remedy="Try again.")
        return self._waited, output


def _expect_host_to_wait() -> None:
    global _host_may_wait
    _host_may_wait = True


def _forget_parents_habits() -> None:
    global _host_may_wait
    _host_may_wait = False


os.register_at_fork(after_in_parent=_expect_host_to_wait, after_in_child=_forget_parents_habits)
