"""The journal on PostgreSQL: HTTP writes against SQLite's, and how long a failover takes."""

import asyncio
import multiprocessing
import signal
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

from benchmarks.http_writes import CLIENTS, put_and_flush, serving
from benchmarks.measure import (
    Budget,
    Options,
    Ratio,
    Result,
    Skipped,
    Stopwatch,
    check,
    race,
    scratch,
    tree_of,
)
from branchworker import GitTarget, Service, Write
from fixtures.git import BareRemote
from fixtures.relay import Relay
from fixtures.trees import sample_files

WRITES = 5_000
BUDGETS = {
    "a kill": 10,
    "a freeze": 10,
    "a freeze inside a write": 10,
    "a partition": 10,
    "a graceful stop": 1,
}
SPAWN = multiprocessing.get_context("spawn")


def run(options: Options) -> Iterator[Result]:
    work = f"{WRITES:,} HTTP writes from {CLIENTS} clients on PostgreSQL, against SQLite"
    try:
        from fixtures.postgres import Postgres  # psycopg is an extra
    except ImportError:
        yield Skipped(work, "it needs psycopg")
        return
    with scratch() as root, Postgres(durable=True) as server:

        def on_postgres(directory: Path) -> tuple[float, object]:
            return _writes(server.url(server.create()), directory)

        costs = race(root, options.repeats, partial(_writes, None), on_postgres)
        yield Ratio(work, "s", *costs, 0.5)
        for fault, budget in BUDGETS.items():
            times: list[float] = []
            while len(times) < options.repeats:
                with Relay(server.port) as link:
                    database = server.url(server.create())
                    if took := _failover(Path(mkdtemp(dir=root)), database, link, fault):
                        times.append(took)
            yield Budget(f"From {fault} to another replica's push", "s", median(times), budget)


def _writes(database: str | None, directory: Path) -> tuple[float, object]:
    remote, files = BareRemote(directory / "remote.git"), dict(sample_files(WRITES, seed=4))
    with serving(directory, remote, database=database) as url, Stopwatch() as watch:
        asyncio.run(put_and_flush(url, files))
    return watch.seconds, tree_of(remote)


def _failover(directory: Path, database: str, link: Relay, fault: str) -> float | None:
    """None if the second replica ranks first, and so is handed the branch before the fault."""
    remote, (orders, far) = BareRemote(directory / "remote.git"), SPAWN.Pipe()
    holder = SPAWN.Process(target=_hold, args=(directory, link.reaching(database), far))
    holder.start()
    try:
        orders.recv()
        with Service(directory / "second", database=database) as service:
            site = service.add_target(GitTarget("site", remote.url))
            time.sleep(3)  # until it polls at its slowest
            journal = service.context.journal
            if journal.branches_with_work()[0].holder == journal.members.own:
                return None
            with Stopwatch() as watch:
                if fault == "a partition":
                    link.partition()
                else:
                    orders.send(fault)
                    orders.recv()
                site.atomic([Write("b.md", "b")]).wait(60)
    finally:
        holder.kill()
        holder.join()
    check(set(remote.files()) == {"a.md", "b.md"}, "an edit is missing")
    return watch.seconds


def _hold(directory: Path, database: str, orders: Connection) -> None:
    """It answers an order just before it stops working."""

    def halt(number: signal.Signals) -> None:
        orders.send(None)
        signal.raise_signal(number)

    service = Service(directory / "first", database=database)
    service.add_target(GitTarget("site", directory / "remote.git", window="1h")).write("a.md", "a")
    orders.send(None)
    match orders.recv():
        case "a kill":
            halt(signal.SIGKILL)
        case "a freeze":
            halt(signal.SIGSTOP)
        case "a freeze inside a write":
            service.context.journal._write(lambda db: halt(signal.SIGSTOP)).result()
        case "a graceful stop":
            orders.send(None)
            service.close(flush=False)
