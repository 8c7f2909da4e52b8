"""Admission against one FIFO pool whose timeouts include the wait, under a saturating load.

    python -m benchmarks.git_admission [--seconds 15] [--json]

Interactive clients ask one Git host on loopback for its refs back to back, lifecycle clients do so
now and then, and the product's trackers poll it. Both sides run that one command through the same
process runner at a cap of 12. One queues it as the publishers do, and the other in the pool. A
wait that times out counts as the timeout, which flatters the pool.
"""

import argparse
import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil

from benchmarks.measure import scratch
from branchworker.admission import Budget, Cancellation, Endpoint, Failure, GitError, WorkClass
from branchworker.admission.actor import CAPACITY_VARIABLE
from branchworker.admission.environment import git_environment
from branchworker.admission.process import run_process
from branchworker.workers.clock import SystemClock
from branchworker.workers.repository import Repository
from branchworker.workers.tracker import Tracker
from fixtures.http_server import GitHttpServer
from fixtures.trees import fill_remote

CAPACITY = 12
POLL_INTERVAL = 0.5

# Runs a command, given its class and the seconds that it may take. Calls back on admission.
Side = Callable[[list[str], WorkClass, float, Callable[[], None]], None]


@dataclass(frozen=True)
class Load:
    work: WorkClass
    clients: int
    command: list[str]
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
    def __call__(self, timeout: float) -> Iterator[float]:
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


def through_pool() -> Side:
    pool = FifoPool()

    def run(args: list[str], work: WorkClass, timeout: float, admitted: Callable[[], None]) -> None:
        with pool(timeout) as seconds:
            admitted()
            result = run_process(
                args,
                cwd=None,
                environment=git_environment([], {}),
                stdin=b"",
                budget=Budget(idle=None, total=seconds),
                cancellation=Cancellation(),
            )
        if result.returncode != 0:
            raise result.error()

    return run


def through_admission(repository: Repository, endpoint: Endpoint) -> Side:
    def run(args: list[str], work: WorkClass, timeout: float, admitted: Callable[[], None]) -> None:
        def no_input() -> Iterator[bytes]:
            admitted()  # it is first read once Git has started
            yield from ()

        budget = Budget(idle=None, total=timeout)
        repository.git(args, work, stdin=no_input(), endpoint=endpoint, budget=budget)

    return run


def call_git(side: Side, load: Load, calls: list[Call]) -> None:
    asked, waits, timed_out = time.monotonic(), [load.timeout], False
    try:
        side(load.command, load.work, load.timeout, lambda: waits.append(time.monotonic() - asked))
    except GitError as error:
        timed_out = error.kind is Failure.TIMEOUT
        raise
    finally:
        calls.append(Call(waits[-1], time.monotonic() - asked, timed_out))


def measure(side: Side, loads: list[Load], polls: Load, seconds: float) -> dict[str, Any]:
    over, clock = threading.Event(), SystemClock()
    calls: dict[WorkClass, list[Call]] = {work: [] for work in WorkClass}
    stalled: set[int] = set()

    def client(load: Load, number: int) -> None:
        over.wait(load.pause * (1 + number / load.clients))
        while not over.is_set():
            try:
                call_git(side, load, calls[load.work])
            except GitError as error:
                if error.kind is not Failure.TIMEOUT:
                    raise
            over.wait(load.pause)

    started, peak = time.monotonic(), 0
    with ThreadPoolExecutor(sum(load.clients for load in (*loads, polls))) as pool:
        poll = partial(pool.submit, call_git, side, polls, calls[polls.work])
        try:
            clients = [pool.submit(client, it, n) for it in loads for n in range(it.clients)]
            for number in range(polls.clients):
                Tracker(clock, polls.pause, poll, partial(stalled.add, number))
                time.sleep(polls.pause / polls.clients)
            while time.monotonic() < started + seconds:
                peak = max(peak, count_processes())
                time.sleep(0.25)
        finally:
            clock.close()
            over.set()
    elapsed = time.monotonic() - started
    for finished in clients:
        finished.result()
    completed = sum(not call.timed_out for some in calls.values() for call in some)
    return {
        "commands_per_second": completed / elapsed,
        "interactive_per_second": len(calls[WorkClass.INTERACTIVE]) / elapsed,
        "peak_processes": peak,
        "tracker_stalls": len(stalled),
        "classes": {work.value: summarize(some) for work, some in calls.items()},
    }


def count_processes() -> int:
    """Git commands, which lead their own sessions, as the host's own processes do not."""
    leaders = []
    for child in psutil.Process().children():
        with suppress(ProcessLookupError):
            if os.getsid(child.pid) == child.pid:
                leaders.append(child)
    # Listing takes time; those still there afterwards really did exist together.
    return sum(child.is_running() for child in leaders)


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
    parser.add_argument("--latency", type=float, default=0.05, help="seconds added to a request")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.seconds < 2 or options.clients < 1:
        parser.error("give at least 2 seconds and 1 client")
    os.environ[CAPACITY_VARIABLE] = str(CAPACITY)
    with scratch() as root, GitHttpServer(root / "host", latency=options.latency) as host:
        url = fill_remote(host.create(), 200).url
        command = ["ls-remote", url]
        loads = [
            Load(WorkClass.INTERACTIVE, options.clients, command, 30, 0),
            Load(WorkClass.LIFECYCLE, 4, command, 30, 0.5),
        ]
        polls = Load(WorkClass.BACKGROUND, 8, command, options.poll_timeout, POLL_INTERVAL)
        anywhere = Repository(root / "none", None, discovered=True)
        sides = {
            "fifo_pool": through_pool(),
            "admission": through_admission(anywhere, Endpoint.parse(url)),
        }
        results = {name: measure(it, loads, polls, options.seconds) for name, it in sides.items()}
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        show(results)


if __name__ == "__main__":
    main()
