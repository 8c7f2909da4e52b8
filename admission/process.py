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
from io import FileIO
from pathlib import Path
from typing import IO

from branchworker.admission import groups
from branchworker.admission.cancellation import AdmissionCancelled, Cancellation
from branchworker.admission.exit_status import ExitStatus
from branchworker.admission.failures import Failure, GitError
from branchworker.admission.lfs_logs import redact_lfs_logs
from branchworker.admission.result import GitResult
from branchworker.admission.stderr import StderrLog
from branchworker.admission.work import Budget
from branchworker.system.forks import no_fork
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
_open_files: set[IO[bytes]] = set()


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
    status = ExitStatus([program, *args], environment)
    with ExitStack() as resources:
        try:
            # A child forked meanwhile would hold the pipes open, and Popen would wait for its end.
            with no_fork():
                process = _GitProcess(resources, status, cwd, environment, stdin, cancellation)
        except OSError as error:
            raise _start_failure(error, cwd) from None
        return process.run(budget)


class _GitProcess:
    def __init__(
        self,
        resources: ExitStack,
        status: ExitStatus,
        cwd: Path | None,
        environment: Mapping[str, str],
        stdin: bytes | Iterable[bytes] | None,
        cancellation: Cancellation,
    ) -> None:
        self._status = status
        self._cancellation = cancellation
        self._stdout: list[bytes] = []
        self._stderr = StderrLog()
        self._input = _batches([stdin] if isinstance(stdin, bytes) else stdin or ())
        self._unsent = memoryview(b"")
        self._open_outputs = 0
        self._pidfd: int | None = None
        self._files: list[IO[bytes]] = []
        self._ended = self._succeeded = self._is_exit_watched = False
        self._last_progress = self._started = time.monotonic()
        # poll(2) needs no descriptor of its own and, unlike select(2), takes any number.
        self._selector = selectors.PollSelector()
        resources.callback(self._close_files)
        self._watch_cancellation(resources)
        self._popen = subprocess.Popen(
            status.command,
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
        for pipe in filter(None, (self._popen.stdin, self._popen.stdout, self._popen.stderr)):
            self._own(pipe)
        self._watch_output(self._popen.stdout, self._stdout.append)
        self._watch_output(self._popen.stderr, self._stderr.feed)
        self._is_exit_watched = self._watch_exit()
        if self._popen.stdin is not None:
            os.set_blocking(self._popen.stdin.fileno(), False)
            self._selector.register(self._popen.stdin, selectors.EVENT_WRITE, self._write)

    def run(self, budget: Budget) -> GitResult:
        while not self._ended:
            if self._cancellation.cancelled:
                raise AdmissionCancelled
            self._pump(self._time_left(budget))
        self._stop_feeding()
        is_settled = self._settle(_LINGER)
        stderr = self._stderr.finish()
        returncode, stdout = self._status.split(b"".join(self._stdout), stderr)
        self._succeeded = is_settled and returncode == 0
        return GitResult(returncode, stdout, stderr)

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
        polling = not self._is_exit_watched and not self._ended
        for key, _ in self._selector.select(min(timeout, _EXIT_POLL if polling else _LONGEST_WAIT)):
            key.data(key.fd)
        if not self._is_exit_watched:
            self._collect()

    def _settle(self, seconds: float) -> bool:
        """Wait until Git has exited and nothing holds its output. False if time ran out."""
        deadline = time.monotonic() + seconds
        left = seconds
        while self._open_outputs or not self._ended:
            if left <= 0:
                return False
            self._pump(left)
            left = deadline - time.monotonic()
        return True

    def _watch_cancellation(self, resources: ExitStack) -> None:
        ends = os.pipe()
        reader, writer = self._own(FileIO(ends[0], "r")), self._own(FileIO(ends[1], "w"))
        resources.enter_context(self._cancellation.waking(lambda: writer.write(b"!")))
        self._selector.register(reader, selectors.EVENT_READ, self._selector.unregister)

    def _own(self, file: IO[bytes]) -> IO[bytes]:
        self._files.append(file)
        _open_files.add(file)
        return file

    def _close_files(self) -> None:
        for file in self._files:
            file.close()
            _open_files.discard(file)

    def _collect(self) -> None:
        if not self._ended and self._status.collect(self._popen.pid, self._pidfd):
            self._ended = True
            self._popen.returncode = 0  # only so that it does not wait for the same id again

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

    def _watch_exit(self) -> bool:
        if (descriptor := exit_descriptor(self._popen.pid)) is None:
            return False

        def note_exit(descriptor: int) -> None:
            self._selector.unregister(descriptor)
            self._is_exit_watched = False

        self._pidfd = descriptor
        self._selector.register(self._own(FileIO(descriptor)), selectors.EVENT_READ, note_exit)
        return True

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
            with no_fork():  # between Python's closing it and the system's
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
            redact_lfs_logs(self._stderr.unmasked())  # however the command ended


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


def _let_go_of_parents_commands() -> None:
    """With a copy of its input open in the child, Git would never see the end of it."""
    _live_groups.clear()
    while _open_files:
        _open_files.pop().close()


os.register_at_fork(after_in_child=_let_go_of_parents_commands)
