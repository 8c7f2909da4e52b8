"""The first edit to an existing 100,000-file remote, against clone, commit and push."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import (
    AUTHORS,
    Options,
    Ratio,
    Result,
    Stopwatch,
    copy_of,
    disk_used,
    plain_git,
    race,
    scratch,
    tree_of,
)
from branchworker import GitTarget, Service
from fixtures.git import BareRemote
from fixtures.trees import fill_remote, sample_path

FILES = 100_000
PATH, CONTENT = sample_path(4321), b"A new version\n"


def run(options: Options) -> Iterator[Result]:
    with scratch() as root:
        original = fill_remote(BareRemote(root / "original.git"), FILES)
        megabytes = {}

        def baseline(directory: Path) -> tuple[float, object]:
            remote, clone = copy_of(original, directory / "remote.git"), directory / "clone"
            with Stopwatch() as watch:
                plain_git("clone", "--quiet", remote.path.as_uri(), clone)
                (clone / PATH).write_bytes(CONTENT)
                plain_git("commit", "--quiet", "-m", "Update", PATH, cwd=clone)
                plain_git("push", "--quiet", cwd=clone)
            megabytes["baseline"] = disk_used(clone) / 1e6
            return watch.seconds, tree_of(remote)

        def ours(directory: Path) -> tuple[float, object]:
            remote = copy_of(original, directory / "remote.git")
            with Stopwatch() as watch, Service(directory / "state") as service:
                site = service.add_target(GitTarget("site", remote.path.as_uri()))
                site.write(PATH, CONTENT, author=AUTHORS[0])
            megabytes["ours"] = disk_used(directory / "state") / 1e6
            return watch.seconds, tree_of(remote)

        work = "First edit to a 100,000-file remote"
        yield Ratio(f"{work}, time", "s", *race(root, options.repeats, baseline, ours), 10)
        yield Ratio(f"{work}, disk", "MB", megabytes["baseline"], megabytes["ours"], 10)
