"""One commit on each of 1,000 branches, against a fast-import and a push each, 12 at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    AUTHORS,
    Options,
    Ratio,
    Result,
    Stopwatch,
    copy_of,
    plain_git,
    race,
    scratch,
)
from branchworker import GitTarget, Remote, Service
from fixtures.git import BareRemote
from fixtures.trees import fill_remote, sample_files

BRANCHES = 1_000


def with_branches(remote: BareRemote, count: int) -> list[str]:
    names = [f"tenant-{number}" for number in range(count)]
    tip = fill_remote(remote, 1_000).tip()
    lines = "".join(f"create refs/heads/{name} {tip}\n" for name in names)
    remote.git("update-ref", "--stdin", stdin=lines.encode())
    remote.git("pack-refs", "--all")
    return names


def run(options: Options) -> Iterator[Result]:
    with scratch() as root:
        original = BareRemote(root / "original.git")
        names = with_branches(original, BRANCHES)
        edits = dict(zip(names, sample_files(BRANCHES, seed=3), strict=True))

        def trees(remote: BareRemote) -> object:
            return remote.git("for-each-ref", "--format=%(refname) %(tree) %(parent)")

        def baseline(directory: Path) -> tuple[float, object]:
            remote = copy_of(original, directory / "remote.git")
            local = remote.clone(directory / "local.git", "--bare")
            with Stopwatch() as watch, ThreadPoolExecutor(12) as pool:
                list(pool.map(lambda name: _commit_and_push(local, name, *edits[name]), names))
            return watch.seconds, trees(remote)

        def ours(directory: Path, refs_per_push: int | None) -> tuple[float, object]:
            remote = copy_of(original, directory / "remote.git")
            origin = Remote(remote.url, max_refs_per_push=refs_per_push)
            # From nothing: starting the workers and first contact count too.
            with Service(directory / "state") as service, Stopwatch() as watch:
                for name, (path, content) in edits.items():
                    target = service.add_target(GitTarget(name, origin, name))
                    target.write(path, content, author=AUTHORS[0])
                service.flush()
            return watch.seconds, trees(remote)

        slow, fast = race(root, options.repeats, baseline, partial(ours, refs_per_push=None))
        yield Ratio("1,000 branches", "s", slow, fast, 10)
        costs = race(root, 1, baseline, partial(ours, refs_per_push=3))
        yield Ratio("1,000 branches, 3 refs per push", "s", *costs, None)


def _commit_and_push(local: Path, branch: str, path: str, content: bytes) -> None:
    stream = (
        f"commit refs/heads/{branch}\ncommitter {AUTHORS[0]} now\ndata 7\nUpdate\n"
        f"from refs/heads/{branch}^0\nM 100644 inline {path}\ndata {len(content)}\n"
    )
    plain_git(
        "fast-import", "--quiet", "--date-format=now", cwd=local, stdin=stream.encode() + content
    )
    plain_git("push", "--quiet", "origin", branch, cwd=local)
