"""Every feature at its usual size and at ten times that: `python -m benchmarks.wide [CASE ...]`.

There is no baseline here. What matters is the growth: about 10 where the job is ten times as
large, and about 1 where only its surroundings are.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.branches import with_branches
from benchmarks.commits import rewrites
from benchmarks.http_writes import put_and_flush, serving
from benchmarks.measure import Stopwatch, check, scratch
from branchworker import GitTarget, Remote, Service, Target, Write, blob_id
from fixtures import cli
from fixtures.git import BareRemote
from fixtures.http_server import GitHttpServer
from fixtures.trees import fill_remote, sample_files, sample_folder

Case = Callable[[Path, int], float]
CASES: dict[str, tuple[str, int, Case]] = {}


def case(description: str, usual: int) -> Callable[[Case], Case]:
    def register(function: Case) -> Case:
        CASES[function.__name__] = (description, usual, function)
        return function

    return register


@contextmanager
def warm(root: Path, remote: BareRemote, **access: object) -> Iterator[tuple[Service, Target]]:
    with Service(root / "state") as service:
        site = service.add_target(GitTarget("site", Remote(remote.url, **access)))
        site.atomic([])
        service.flush()
        yield service, site


def filled(root: Path, files: int = 1_000, *, flat: bool = False) -> BareRemote:
    return fill_remote(BareRemote(root / "remote.git"), files, flat=flat)


def commits_on(remote: BareRemote) -> int:
    return int(remote.git("rev-list", "--count", "main"))


def timed_cli(*arguments: str | Path) -> float:
    with Stopwatch() as watch:
        done = cli.run(*arguments)
    check(done.returncode == 0, done.stderr)
    return watch.seconds


def publish(root: Path, remote: BareRemote, edits: list[Write], **access: object) -> float:
    with warm(root, remote, **access) as (service, site), Stopwatch() as watch:
        site.submit(edits)
        service.flush()
    check(commits_on(remote) == len(edits) + 1, "commits are missing")
    return watch.seconds


def single_writes(root: Path, count: int, threads: int) -> float:
    edits = rewrites(count, 1_000)
    with warm(root, filled(root)) as (service, site), Stopwatch() as watch:

        def write_share(number: int) -> None:
            for edit in edits[number::threads]:
                site.write(edit.path, edit.content, author=edit.author)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(write_share, range(threads)))
        service.flush()
    return watch.seconds


@case("Python: N single `write` calls from 1 thread", 2_000)
def one_thread(root: Path, count: int) -> float:
    return single_writes(root, count, 1)


@case("Python: N single `write` calls from 32 threads", 2_000)
def many_threads(root: Path, count: int) -> float:
    return single_writes(root, count, 32)


def leave_pending(root: Path, remote: BareRemote, count: int) -> None:
    with warm(root, remote) as (service, site):
        away = remote.path.rename(root / "away.git")
        site.submit(rewrites(count, 1_000))
        service.close(flush=False)
    away.rename(remote.path)


@case("Python: replay N pending commits onto a moved branch", 10_000)
def replay(root: Path, count: int) -> float:
    leave_pending(root, remote := filled(root), count)
    remote.commit({"theirs.md": "moved"})
    with Stopwatch() as watch, Service(root / "state") as service:
        service.flush()
    check(commits_on(remote) == count + 2, "commits are missing")
    return watch.seconds


@case("Python: restart with N edits in the journal, until a write is acknowledged", 10_000)
def restart(root: Path, count: int) -> float:
    leave_pending(root, remote := filled(root), count)
    with Stopwatch() as watch:
        service = Service(root / "state")
        service.add_target(GitTarget("site", remote.url)).write("a.md", b"a")
    service.close(flush=False)
    return watch.seconds


@case("Python: resync of N files, a tenth of them changed", 5_000)
def resync(root: Path, count: int) -> float:
    snapshot = dict(sample_files(count)) | dict(sample_files(count // 10, seed=5))
    with warm(root, remote := filled(root, count)) as (service, site), Stopwatch() as watch:
        site.resync(snapshot, prune=True)
        service.flush()
    check(remote.files() == snapshot, "the remote is not the snapshot")
    return watch.seconds


@case("Python: N edits that each need a three-way merge", 50)
def merges(root: Path, count: int) -> float:
    original = {f"{number}.md": f"{number}\n\n\n\nend\n" for number in range(count)}
    (remote := filled(root)).commit(original)
    with warm(root, remote) as (service, site):
        remote.commit({path: f"theirs\n{text}" for path, text in original.items()})
        with Stopwatch() as watch:
            receipt = site.submit(
                Write(path, f"{text}ours\n", base=blob_id(text.encode()))
                for path, text in original.items()
            )
            service.flush()
    check(sum(it.resolution == "merged" for it in receipt.wait().conflicts) == count, "not merged")
    return watch.seconds


@case("Python: one file of N MiB", 10)
def large_file(root: Path, mebibytes: int) -> float:
    return publish(root, filled(root), [Write("large.bin", os.urandom(mebibytes * 2**20))])


@case("Python: 200 commits in a flat directory of N files", 1_000)
def flat_directory(root: Path, files: int) -> float:
    return publish(root, filled(root, files, flat=True), rewrites(200, files, flat=True))


@case("Python: N commits to a remote with 50 ms of latency", 200)
def latency(root: Path, count: int) -> float:
    with GitHttpServer(root / "http", latency=0.05) as server:
        return publish(root, fill_remote(server.create(), 1_000), rewrites(count, 1_000))


@case("Python: N commits signed with SSH", 20)
def signed(root: Path, count: int) -> float:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / "key"], check=True)
    return publish(root, filled(root), rewrites(count, 1_000), signing_key=root / "key")


@contextmanager
def tenants(root: Path, count: int) -> Iterator[Service]:
    remote = BareRemote(root / "remote.git")
    with Service(root / "state") as service:
        for name in with_branches(remote, count):
            service.add_target(GitTarget(name, Remote(remote.url), name)).write("a.md", name)
        service.flush()
        yield service


@case("Python: `status` of N targets", 100)
def status(root: Path, count: int) -> float:
    with tenants(root, count) as service, Stopwatch() as watch:
        check(len(service.status()) == count, "targets are missing")
    return watch.seconds


@case("CLI: `status` of N targets", 100)
def cli_status(root: Path, count: int) -> float:
    with tenants(root, count):
        return timed_cli("status", "--state-dir", root / "state")


@case("CLI: `log` of N targets", 100)
def cli_log(root: Path, count: int) -> float:
    with tenants(root, count):
        return timed_cli("log", "--state-dir", root / "state")


@case("CLI: `diff` of N unpublished edits", 1_000)
def cli_diff(root: Path, count: int) -> float:
    leave_pending(root, filled(root), count)
    return timed_cli("diff", "--state-dir", root / "state")


@case("CLI: first `sync` of a flat folder of N files", 5_000)
def flat_folder(root: Path, files: int) -> float:
    return timed_cli("sync", sample_folder(root / "folder", files, flat=True))


@case("CLI: `sync` of an unchanged folder of N files", 10_000)
def unchanged_folder(root: Path, files: int) -> float:
    timed_cli("sync", folder := sample_folder(root / "folder", files))
    return timed_cli("sync", folder)


@case("CLI: `sync` of a folder with one file of N MiB", 10)
def large_folder_file(root: Path, mebibytes: int) -> float:
    (root / "folder").mkdir()
    (root / "folder" / "large.bin").write_bytes(os.urandom(mebibytes * 2**20))
    return timed_cli("sync", root / "folder")


@case("CLI: `sync` of a clone with N new files", 1_000)
def clone_out(root: Path, files: int) -> float:
    clone = filled(root).clone(root / "clone")
    sample_folder(clone / "new", files, seed=6)
    return timed_cli("sync", clone)


@case("CLI: `sync` of a clone with N changed files to pull", 1_000)
def clone_in(root: Path, files: int) -> float:
    clone = (remote := filled(root, files)).clone(root / "clone")
    fill_remote(remote, files, seed=7)
    return timed_cli("sync", clone)


@case("Folder: N files written into a watched folder, until they are on the remote", 2_000)
def burst(root: Path, files: int) -> float:
    (folder := root / "folder").mkdir()
    with warm(root, remote := filled(root, 1)) as (service, site):
        site.watch(folder).scan()
        with Stopwatch() as watch:
            sample_folder(folder / "new", files)
            service.flush()
    check(len(remote.files()) == files + 1, "files are missing")
    return watch.seconds


@case("HTTP: N single-file commits from 32 clients", 1_000)
def http_puts(root: Path, count: int) -> float:
    files = dict(sample_files(count, seed=8))
    with serving(root, remote := filled(root)) as url, Stopwatch() as watch:
        asyncio.run(put_and_flush(url, files))
    check(commits_on(remote) == count + 1, "commits are missing")
    return watch.seconds


@case("HTTP: one file of N MiB", 10)
def http_large_file(root: Path, mebibytes: int) -> float:
    files = {"large.bin": os.urandom(mebibytes * 2**20)}
    with serving(root, filled(root)) as url, Stopwatch() as watch:
        asyncio.run(put_and_flush(url, files))
    return watch.seconds


def help_seconds() -> float:
    began = time.perf_counter()
    check(cli.run("--help").returncode == 0, "--help failed")
    return time.perf_counter() - began


def main() -> None:
    print("| Case | N | Seconds | At 10 N | Growth |\n|---|---:|---:|---:|---:|")
    for name in sys.argv[1:] or CASES:
        description, usual, function = CASES[name]
        seconds = []
        for size in (usual, usual * 10):
            with scratch() as root:
                seconds.append(function(root, size))
        small, large = seconds
        row = f"| {description} | {usual:,} | {small:.3f} | {large:.3f} | {large / small:.1f} |"
        print(row, flush=True)
    print(f"\n`branchworker --help`: {median(help_seconds() for _ in range(9)) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
