"""One Git process, from start to clean-up, on the calling thread. Nothing else starts a process.

Git gets a session of its own: no terminal to prompt on, and one process group to end. After a
success, helpers that let go of Git's output are left to run, because they are meant to (the
credential cache). In every other case the group gets SIGTERM, so that Git removes its lock files,
and then SIGKILL.
"""

import atexit
import math
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from branchworker.admission import groups
from branchworker.admission.cancellation import AdmissionCancelled, Cancellation
from branchworker.admission.failures import Failure, GitError
from branchworker.admission.result import GitResult
from branchworker.admission.stderr import StderrLog
from branchworker.admission.work import Budget
from branchworker.system.processes import exit_descriptor

# Seconds for a leftover helper to let go of the pipes, and for the group to obey each signal.
_LINGER = 0.25
_GRACE = 2.0
# How often to look for the exit where the system has no pidfd.
_EXIT_POLL = 0.005
_LONGEST_WAIT = 3600.0

# One read empties the largest pipe.
_READ_SIZE = 1 << 20
_WRITE_BATCH = 1 << 16

_live_groups: set[int] = set()


def run_process(
    args: Sequence[str],
    *,
    cwd: Path | None,
    environment: Mapping[str, str],
    stdin: bytes | Iterable[bytes] | None,
    budget: Budget,
    cancellation: Cancellation,
    program: str = "git",
) -> GitResult:
    """Raises `GitError` if Git cannot start or runs out of time, and `AdmissionCancelled`."""
    if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
        # The system would discard the exit status, and a failed push would pass for a success.
        remedy = "Restore the default handling of SIGCHLD."
        raise GitError(Failure.OTHER, "this process ignores SIGCHLD", remedy=remedy)
    with ExitStack() as resources:
        try:
            process = _GitProcess(
                resources, [program, *args], cwd, environment, stdin, cancellation
            )
        except OSError as error:
            raise _start_failure(error, cwd) from None
        return process.run(budget)


class _GitProcess:
    def __init__(
        self,
        resources: ExitStack,
        command: Sequence[str],
        cwd: Path | None,
        environment: Mapping[str, str],
        stdin: bytes | Iterable[bytes] | None,
        cancellation: Cancellation,
    ) -> None:
        self._cancellation = cancellation
        self._stdout: list[bytes] = []
        self._stderr = StderrLog()
        self._input = _batches([stdin] if isinstance(stdin, bytes) else stdin or ())
        self._unsent = memoryview(b"")
        self._open_outputs = 0
        self._pidfd: int | None = None
        self._succeeded = False
        self._last_progress = self._started = time.monotonic()
        # poll(2) needs no descriptor of its own and, unlike select(2), takes any number.
        self._selector = selectors.PollSelector()
        self._watch_cancellation(resources)
        self._popen = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        resources.callback(self._clean_up)
        _live_groups.add(self._popen.pid)
        self._watch_output(self._popen.stdout, self._stdout.append)
        self._watch_output(self._popen.stderr, self._stderr.feed)
        self._pidfd = self._watch_exit()
        if self._popen.stdin is not None:
            os.set_blocking(self._popen.stdin.fileno(), False)
            self._selector.register(self._popen.stdin, selectors.EVENT_WRITE, self._write)

    def run(self, budget: Budget) -> GitResult:
        while self._popen.returncode is None:
            if self._cancellation.cancelled:
                raise AdmissionCancelled
            self._pump(self._time_left(budget))
        self._stop_feeding()
        self._succeeded = self._settle(_LINGER) and self._popen.returncode == 0
        return GitResult(self._popen.returncode, b"".join(self._stdout), self._stderr.finish())

    def _time_left(self, budget: Budget) -> float:
        total_end = self._started + budget.total
        end = min(total_end, self._last_progress + (budget.idle or math.inf))
        left = end - time.monotonic()
        if left > 0:
            return left
        if end == total_end:
            detail = f"not finished after {budget.total:g} s"
        else:
            detail = f"no progress for {budget.idle:g} s"
        raise GitError(Failure.TIMEOUT, detail, self._stderr.finish())

    def _pump(self, timeout: float) -> None:
        """Wait for something to happen, and deal with it."""
        polling = self._pidfd is None and self._popen.returncode is None
        for key, _ in self._selector.select(min(timeout, _EXIT_POLL if polling else _LONGEST_WAIT)):
            key.data(key.fd)
        if polling:
            self._popen.poll()

    def _settle(self, seconds: float) -> bool:
        """Wait until Git has exited and nothing holds its output. False if time ran out."""
        deadline = time.monotonic() + seconds
        left = seconds
        while self._open_outputs or self._popen.returncode is None:
            if left <= 0:
                return False
            self._pump(left)
            left = deadline - time.monotonic()
        return True

    def _watch_cancellation(self, resources: ExitStack) -> None:
        reader, writer = os.pipe()
        resources.callback(os.close, reader)
        resources.callback(os.close, writer)
        resources.enter_context(self._cancellation.waking(lambda: os.write(writer, b"!")))
        self._selector.register(reader, selectors.EVENT_READ, self._selector.unregister)

    def _watch_output(self, pipe: IO[bytes] | None, keep: Callable[[bytes], None]) -> None:
        def read(descriptor: int) -> None:
            if chunk := os.read(descriptor, _READ_SIZE):
                keep(chunk)
                self._last_progress = time.monotonic()
            else:
                self._selector.unregister(descriptor)
                self._open_outputs -= 1

        assert pipe is not None
        self._selector.register(pipe, selectors.EVENT_READ, read)
        self._open_outputs += 1

    def _watch_exit(self) -> int | None:
        def reap(descriptor: int) -> None:
            self._selector.unregister(descriptor)
            self._popen.wait()

        if (pidfd := exit_descriptor(self._popen.pid)) is not None:
            self._selector.register(pidfd, selectors.EVENT_READ, reap)
        return pidfd

    def _write(self, descriptor: int) -> None:
        self._unsent = self._unsent or memoryview(next(self._input, b""))
        if self._unsent:
            try:
                self._unsent = self._unsent[os.write(descriptor, self._unsent) :]
            except BlockingIOError:
                pass
            except BrokenPipeError:
                self._stop_feeding()  # Git's exit status will say why it stopped reading.
        elif self._popen.stdin is not None:
            self._stop_feeding()
            self._popen.stdin.close()
        self._last_progress = time.monotonic()

    def _stop_feeding(self) -> None:
        if self._popen.stdin is not None and not self._popen.stdin.closed:
            with suppress(KeyError):
                self._selector.unregister(self._popen.stdin)

    def _clean_up(self) -> None:
        group = self._popen.pid
        try:
            # stdin stays open until Git is dead, or it would take half of its input for all.
            self._stop_feeding()
            if not self._succeeded and groups.send(group, signal.SIGTERM):
                try:
                    self._settle(_GRACE)
                finally:
                    groups.send(group, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    self._popen.wait(_GRACE)
            if self._popen.returncode is not None:
                groups.reap(group, patience=0 if self._succeeded else _GRACE)
        finally:
            _live_groups.discard(group)
            for pipe in (self._popen.stdin, self._popen.stdout, self._popen.stderr):
                if pipe is not None:
                    pipe.close()
            if self._pidfd is not None:
                os.close(self._pidfd)


def _batches(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Join small chunks to save system calls, and pass large ones on without a copy."""
    batch = bytearray()
    for chunk in chunks:
        if batch and len(batch) + len(chunk) > _WRITE_BATCH:
            yield bytes(batch)
            batch.clear()
        if len(chunk) >= _WRITE_BATCH:
            yield chunk
        else:
            batch += chunk
    if batch:
        yield bytes(batch)


def _start_failure(error: OSError, cwd: Path | None) -> GitError:
    if cwd is not None and str(error.filename) == str(cwd):
        detail = f"cannot enter {cwd}: {error.strerror}"
        return GitError(Failure.OTHER, detail, remedy="Check that the folder is there.")
    if error.filename is not None:
        remedy = "Install Git and put it on PATH."
    else:
        remedy = "Check the limits on open files, processes and memory."
    return GitError(Failure.OTHER, f"cannot start git: {error.strerror}", remedy=remedy)


@atexit.register
def _end_live_groups() -> None:
    """Commands on daemon threads are out of the terminal's reach and would outlive the program."""
    for group in list(_live_groups):
        groups.send(group, signal.SIGTERM)


os.register_at_fork(after_in_child=_live_groups.clear)
