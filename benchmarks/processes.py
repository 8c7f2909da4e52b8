"""Several processes on one state directory: their writes against one's, and a takeover."""

import multiprocessing
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path
from statistics import median

from benchmarks.measure import Budget, Options, Ratio, Result, Stopwatch, race, scratch, tree_of
from branchworker import GitTarget, Service, Write
from fixtures.git import BareRemote

WRITES = 4_000
SPAWN = multiprocessing.get_context("spawn")


def run(options: Options) -> Iterator[Result]:
    with scratch() as root:
        one, four = race(root, options.repeats, partial(_writes, 1), partial(_writes, 4))
        yield Ratio(f"{WRITES:,} single writes from 4 processes, against one", "s", one, four, 1)
        takeovers = [_takeover(root / f"takeover-{n}") for n in range(options.repeats)]
        yield Budget("From killing the holder to the next push", "s", median(takeovers), 2)


def _writes(processes: int, directory: Path) -> tuple[float, object]:
    remote, barrier = BareRemote(directory / "remote.git"), SPAWN.Barrier(processes + 1)
    shares = [range(number, WRITES, processes) for number in range(processes)]
    writers = [SPAWN.Process(target=_write, args=(directory, it, barrier)) for it in shares]
    for writer in writers:
        writer.start()
    barrier.wait()
    with Stopwatch() as watch:
        barrier.wait()
        barrier.wait()
    for writer in writers:
        writer.join()
    return watch.seconds, tree_of(remote)


def _write(directory: Path, numbers: range, barrier: Barrier) -> None:
    with Service(directory / "state") as service:
        site = service.add_target(GitTarget("site", directory / "remote.git"))
        barrier.wait()
        barrier.wait()
        for number in numbers:
            site.write(f"{number % 100}/{number}.md", str(number))
        service.flush()
        barrier.wait()


def _takeover(directory: Path) -> float:
    remote, barrier = BareRemote(directory / "remote.git"), SPAWN.Barrier(2)
    holder = SPAWN.Process(target=_hold, args=(directory, barrier))
    holder.start()
    barrier.wait()
    with Service(directory / "state") as service:
        site = service.add_target(GitTarget("site", remote.url))
        time.sleep(3)  # until it polls at its slowest
        with Stopwatch() as watch:
            holder.kill()
            site.atomic([Write("b.md", "b")]).wait()
    holder.join()
    return watch.seconds


def _hold(directory: Path, barrier: Barrier) -> None:
    service = Service(directory / "state")
    service.add_target(GitTarget("site", directory / "remote.git", window="1h")).write("a.md", "a")
    barrier.wait()
    time.sleep(60)
