"""What a service costs while idle, and while edits pile up in an outage."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.branches import with_branches
from benchmarks.measure import AUTHORS, Budget, Options, Result, check, scratch
from branchworker import GitTarget, NotPublished, Remote, Service, admission
from branchworker.workers.actor import REST_AFTER
from fixtures.git import BareRemote
from fixtures.trees import sample_folder

IDLE_SECONDS = 30
OUTAGE_BYTES, OUTAGE_EDIT = 200 * 2**20, 10 * 1024


def idle(options: Options) -> Iterator[Result]:
    with scratch() as root:
        remote = BareRemote(root / "remote.git")
        names = with_branches(remote, 1_000)
        sample_folder(root / "folder", 100_000)
        processes, share, megabytes = _in_own_process(_idle, root, remote.url, names)
    work = "Idle with 1,000 branches and a 100,000-file folder"
    yield Budget(f"{work}, Git processes", "started", processes, 0)
    yield Budget(f"{work}, processor", "% of a core", share, 1)
    yield Budget(f"{work}, memory", "MB", megabytes, 250)


def outage(options: Options) -> Iterator[Result]:
    with scratch() as root:
        during, after = _in_own_process(_outage, root)
    yield Budget("200 MiB of edits during an outage", "MB more at the peak", during, 50)
    yield Budget("Publishing them when it ends", "MB more at the peak", after, None)


def _in_own_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _idle(root: Path, url: str, branches: list[str]) -> tuple[int, float, float]:
    def commands() -> int:
        return sum(it.attempts for it in admission.snapshot().classes.values())

    with Service(root / "state") as service:
        remote = Remote(url)
        for name in branches:
            service.add_target(GitTarget(name, remote, name)).write("a.md", name)
        service.add_target(GitTarget("folder", remote, path="folder")).watch(root / "folder")
        service.flush()
        time.sleep(REST_AFTER + 5)  # until the actors have stopped
        started, used = commands(), time.process_time()
        time.sleep(IDLE_SECONDS)
        share = (time.process_time() - used) / IDLE_SECONDS * 100
        return commands() - started, share, psutil.Process().memory_info().rss / 1e6


def _outage(root: Path) -> tuple[float, float]:
    remote = BareRemote(root / "remote.git")
    with Service(root / "state") as service:
        site = service.add_target(GitTarget("site", remote.url))
        site.write("first.md", b"first")
        service.flush()
        away = remote.path.rename(root / "away.git")
        before = psutil.Process().memory_info().rss
        edits = OUTAGE_BYTES // OUTAGE_EDIT
        for number in range(edits):
            site.write(
                f"{number % 100}/{number}", os.urandom(OUTAGE_EDIT), author=AUTHORS[number % 2]
            )
        with suppress(NotPublished):
            service.flush()
        during = _peak_memory()
        away.rename(remote.path)
        service.flush()
        check(remote.git("rev-list", "--count", "main") == str(edits + 1), "commits are missing")
        return (during - before) / 1e6, (_peak_memory() - before) / 1e6


def _peak_memory() -> int:
    """Not `ru_maxrss`, which a process inherits from its parent."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
