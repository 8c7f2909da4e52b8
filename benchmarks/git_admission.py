"""Admission against one FIFO pool whose timeouts include the wait, under a saturating load.

    python -m benchmarks.git_admission [--seconds 15] [--json]

Interactive clients run `git log` back to back, lifecycle clients list a tree, and trackers poll a
branch. Both sides run the same real commands through the same process runner at a cap of 12, so
only the queueing differs. A wait that times out counts as the timeout, which flatters the pool.
"""

import argparse
import json
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from branchworker.admission import Budget, Cancellation, Failure, GitError, WorkClass
from branchworker.admission.actor import Admission
from branchworker.admission.environment import git_environment
from branchworker.admission.process import run_process
from branchworker.admission.ticket import Ticket
from fixtures.git import BareRemote
from fixtures.trees import fill_remote, sample_path

CAPACITY = 12
FAILURES_THAT_STALL_A_TRACKER = 5

# Given a class and a timeout, holds a slot and yields the seconds that the command may take.
Gate = Callable[[WorkClass, float], AbstractContextManager[float]]


@dataclass(frozen=True)
class Load:
    work: WorkClass
    clients: int
    command: tuple[str, ...]
    timeout: float
    pause: float


@dataclass(frozen=True)
class Call:
    wait: float
    latency: float
    timed_out: bool


class FifoPool:
    """The baseline. A freed slot is handed straight on, so that no newcomer jumps the queue."""

    def __init__(self) -> None:
        self._free = CAPACITY
        self._queue: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self, work: WorkClass, timeout: float) -> Iterator[float]:
        deadline = time.monotonic() + timeout
        turn = threading.Event()
        with self._lock:
            self._queue.append(turn)
            self._hand_out()
        turn.wait(timeout)
        with self._lock:
            if not turn.is_set():
                self._queue.remove(turn)
                raise GitError(Failure.TIMEOUT, "timed out in the queue")
        try:
            yield max(deadline - time.monotonic(), 1e-6)
        finally:
            with self._lock:
                self._free += 1
                self._hand_out()

    def _hand_out(self) -> None:
        while self._free and self._queue:
            self._free -= 1
            self._queue.popleft().set()


class FairAdmission:
    def __init__(self) -> None:
        self._admission = Admission(CAPACITY)

    @contextmanager
    def __call__(self, work: WorkClass, timeout: float) -> Iterator[float]:
        with self._admission.slot(Ticket(work)):
            yield timeout


def call_git(gate: Gate, load: Load, repository: Path) -> Call:
    asked, wait, timed_out = time.monotonic(), load.timeout, False
    try:
        with gate(load.work, load.timeout) as seconds:
            wait = time.monotonic() - asked
            result = run_process(
                load.command,
                cwd=repository,
                environment=git_environment([], {}),
                stdin=None,
                budget=Budget(idle=None, total=seconds),
                cancellation=Cancellation(),
            )
        if result.returncode != 0:
            raise result.error()
    except GitError as error:
        if error.kind is not Failure.TIMEOUT:
            raise
        timed_out = True
    return Call(wait, time.monotonic() - asked, timed_out)


def measure(gate: Gate, loads: list[Load], repository: Path, seconds: float) -> dict[str, Any]:
    over = threading.Event()

    def client(load: Load, number: int) -> list[Call]:
        calls = []
        over.wait(load.pause * (1 + number / load.clients))
        while not over.is_set():
            calls.append(call_git(gate, load, repository))
            over.wait(load.pause)
        return calls

    started, peak = time.monotonic(), 0
    with ThreadPoolExecutor(sum(load.clients for load in loads)) as pool:
        try:
            futures = {
                load.work: [pool.submit(client, load, number) for number in range(load.clients)]
                for load in loads
            }
            while time.monotonic() < started + seconds:
                peak = max(peak, count_processes())
                time.sleep(0.25)
        finally:
            over.set()
    elapsed = time.monotonic() - started
    histories = {work: [it.result() for it in clients] for work, clients in futures.items()}
    calls = {work: [call for one in many for call in one] for work, many in histories.items()}
    completed = sum(not call.timed_out for some in calls.values() for call in some)
    return {
        "commands_per_second": completed / elapsed,
        # Polls are cheap, so finishing more of them raises the total by itself.
        "interactive_per_second": len(calls[WorkClass.INTERACTIVE]) / elapsed,
        "peak_processes": peak,
        "tracker_stalls": sum(map(stalls, histories[WorkClass.BACKGROUND])),
        "classes": {work.value: summarize(some) for work, some in calls.items()},
    }


def count_processes() -> int:
    # Listing takes time; those still there afterwards really did exist together.
    return sum(child.is_running() for child in psutil.Process().children())


def stalls(history: list[Call]) -> bool:
    marks = "".join("x" if call.timed_out else "." for call in history)
    return "x" * FAILURES_THAT_STALL_A_TRACKER in marks


def summarize(calls: list[Call]) -> dict[str, float]:
    def milliseconds(values: list[float], share: float) -> float:
        return 1000 * sorted(values)[round(share * (len(values) - 1))]

    latencies = [call.latency for call in calls]
    return {
        "calls": len(calls),
        "timeouts": sum(call.timed_out for call in calls),
        "wait_p95_ms": milliseconds([call.wait for call in calls], 0.95),
        "p50_ms": milliseconds(latencies, 0.5),
        "p95_ms": milliseconds(latencies, 0.95),
        "max_ms": milliseconds(latencies, 1),
    }


def show(results: dict[str, dict[str, Any]]) -> None:
    for side, result in results.items():
        print(
            f"{side}: {result['commands_per_second']:.1f} commands/s,"
            f" {result['tracker_stalls']} trackers stalled,"
            f" {result['peak_processes']} processes at the sampled peak"
        )
        print(" " * 14 + "".join(f"{column:>13}" for column in result["classes"]["background"]))
        for work, row in result["classes"].items():
            print(f"  {work:<12}" + "".join(f"{value:>13.0f}" for value in row.values()))
    pool, fair = results["fifo_pool"], results["admission"]
    before, after = (it["classes"]["background"]["wait_p95_ms"] for it in (pool, fair))
    throughput = fair["commands_per_second"] / pool["commands_per_second"]
    print(f"background p95 wait: {before / after:.1f}x lower (target: 10x)")
    print(f"throughput: {throughput:.1%} of the pool's (target: 95%)")
    interactive = fair["interactive_per_second"] / pool["interactive_per_second"]
    print(f"interactive throughput alone: {interactive:.1%} of the pool's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=15, help="load time for each side")
    parser.add_argument("--clients", type=int, default=240, help="interactive calls outstanding")
    parser.add_argument("--poll-timeout", type=float, default=1, help="seconds that a poll gets")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.seconds < 2 or options.clients < 1:
        parser.error("give at least 2 seconds and 1 client")
    loads = [
        Load(WorkClass.INTERACTIVE, options.clients, ("log", "-100", "--stat", "main"), 30, 0),
        Load(WorkClass.LIFECYCLE, 4, ("ls-tree", "-r", "main"), 30, 0.5),
        Load(WorkClass.BACKGROUND, 8, ("for-each-ref", "refs/heads"), options.poll_timeout, 0.5),
    ]
    with tempfile.TemporaryDirectory() as folder:
        remote = fill_remote(BareRemote(Path(folder) / "site.git"), 1000)
        for number in range(100):
            remote.commit({sample_path(number): f"Revision {number}\n"})
        results = {
            side: measure(gate, loads, remote.path, options.seconds)
            for side, gate in (("fifo_pool", FifoPool()), ("admission", FairAdmission()))
        }
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        show(results)


if __name__ == "__main__":
    main()
