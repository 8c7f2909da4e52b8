"""From a save to the remote having it, with no window or cooldown, against `gitwatch -s 0`."""

import os
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measure import (
    Options,
    Ratio,
    Result,
    Skipped,
    check,
    copy_of,
    plain_git,
    scratch,
    tree_of,
)
from fixtures import cli
from fixtures.git import BareRemote
from fixtures.programs import stop
from fixtures.trees import fill_remote, sample_files, sample_folder, sample_path

TARGETS = {1_000: 1.5, 10_000: 2.5, 100_000: 6}
SAVES, WARM_UPS = 21, 2


def run(options: Options) -> Iterator[Result]:
    if options.gitwatch is None or not shutil.which("inotifywait"):
        yield Skipped("Save to remote", "it needs --gitwatch PATH/gitwatch.sh and inotifywait")
        return
    for files, target in TARGETS.items():
        with scratch() as root:
            original = fill_remote(BareRemote(root / "original.git"), files)
            remotes = {
                n: copy_of(original, root / f"{n}.git") for n in ("gitwatch", "clone", "plain")
            }
            folders = {name: remotes[name].clone(root / name) for name in ("gitwatch", "clone")}
            folders["plain"] = sample_folder(root / "plain", files)
            time.sleep(1.1)
            for name in ("gitwatch", "clone"):  # as a clone in daily use is: no racy index entries
                plain_git(
                    "update-index", "--really-refresh", "--force-write-index", cwd=folders[name]
                )
            latencies = _latencies(options.gitwatch, files, folders, remotes)
            check(len({tree_of(remote) for remote in remotes.values()}) == 1, "different trees")
        for name in ("plain", "clone"):
            kind = "plain folder" if name == "plain" else "clone"
            work = f"Save to remote, {files:,} files, {kind}"
            yield Ratio(work, "ms", latencies["gitwatch"], latencies[name], target)


def _latencies(
    gitwatch: Path, files: int, folders: dict[str, Path], remotes: dict[str, BareRemote]
) -> dict[str, float]:
    """The three watchers take turns at the same saves, each on a quiet machine."""
    at_once = ["--window", "0", "--cooldown", "0"]
    peer = subprocess.Popen(
        ["bash", gitwatch, "-s", "0", "-r", "origin", "-b", "main", folders["gitwatch"]],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    samples: dict[str, list[float]] = {name: [] for name in folders}
    try:
        with (
            cli.Running("watch", folders["clone"], *at_once) as clone,
            cli.Running(
                "watch", folders["plain"], "--remote", remotes["plain"].url, *at_once
            ) as plain,
        ):
            for watcher, name in ((clone, "clone"), (plain, "plain")):
                watcher.wait_for("Watching")
                while cli.run("flush", folders[name]).returncode:
                    check(watcher.process.poll() is None, watcher.output)
            os.sync()
            chance = random.Random(files)
            for _, content in sample_files(SAVES + WARM_UPS, seed=2):
                path = sample_path(chance.randrange(files))
                for name, folder in folders.items():
                    time.sleep(0.25 + files / 400_000)
                    samples[name].append(_time_save(folder / path, content, remotes[name]))
    finally:
        stop(peer)
    return {name: median(times[WARM_UPS:]) * 1000 for name, times in samples.items()}


def _time_save(file: Path, content: bytes, remote: BareRemote) -> float:
    ref = remote.path / "refs" / "heads" / "main"
    before = ref.read_bytes()
    began = time.perf_counter()
    file.write_bytes(content)
    while ref.read_bytes() == before:
        check(time.perf_counter() - began < 60, f"a save never reached {remote.path.name}")
        time.sleep(0.0005)
    return time.perf_counter() - began
