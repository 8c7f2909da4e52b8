"""A small edit to an ssh remote 50 ms away, against `git add`, `commit` and `push`."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from benchmarks.measure import (
    Options,
    Ratio,
    Result,
    Skipped,
    Stopwatch,
    plain_git,
    race,
    scratch,
    tree_of,
)
from branchworker import GitTarget, Service
from fixtures.relay import Relay
from fixtures.sshd import SshServer
from fixtures.trees import fill_remote, sample_path

WORK = "A small edit to an ssh remote 50 ms away"
FILES, EDITS, ROUND_TRIP = 100, 5, 0.05


def run(options: Options) -> Iterator[Result]:
    if not shutil.which("sshd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin"):
        yield Skipped(WORK, "needs sshd")
        return
    with scratch() as root, SshServer(root / "ssh") as host, Relay(host.port, ROUND_TRIP) as relay:
        os.environ["GIT_SSH_COMMAND"] = f"{host.ssh_command} -i {host.key}"

        def baseline(directory: Path) -> tuple[float, object]:
            remote = fill_remote(host.create(directory.name), FILES)
            local = remote.clone(directory / "local")

            def publish(path: str, text: str) -> None:
                (local / path).write_text(text)
                plain_git("add", path, cwd=local)
                plain_git("commit", "-m", "Update", cwd=local)
                plain_git("push", relay.reaching(remote.url), "main", cwd=local)

            return _typical(publish), tree_of(remote)

        def ours(directory: Path) -> tuple[float, object]:
            remote = fill_remote(host.create(directory.name), FILES)
            with Service(directory / "state") as service:
                site = service.add_target(GitTarget("site", relay.reaching(remote.url)))
                site.atomic([])  # first contact, as the baseline's clone is not timed either
                service.flush()

                def publish(path: str, text: str) -> None:
                    site.write(path, text)
                    service.flush()

                return _typical(publish), tree_of(remote)

        yield Ratio(WORK, "s", *race(root, options.repeats, baseline, ours), 2.5)


def _typical(publish: Callable[[str, str], None]) -> float:
    costs = []
    for number in range(EDITS):
        with Stopwatch() as watch:
            publish(sample_path(number), f"Revision {number}\n")
        costs.append(watch.seconds)
    return median(costs)
