"""`branchworker sync` of a clone with 10,000 changed files to pull, against `git pull`."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import Options, Ratio, Result, Stopwatch, check, plain_git, race, scratch
from fixtures import cli
from fixtures.git import BareRemote
from fixtures.trees import fill_remote, sample_files

FILES = 10_000


def run(options: Options) -> Iterator[Result]:
    with scratch() as root:
        remote = fill_remote(BareRemote(root / "remote.git"), FILES)
        old = remote.tip()
        new = remote.commit(dict(sample_files(FILES, seed=2)))

        def sync(folder: Path) -> None:
            done = cli.run("sync", folder)
            check(done.returncode == 0, done.stderr)

        def pull(folder: Path) -> None:
            plain_git("pull", "--quiet", cwd=folder)

        def timed(update: Callable[[Path], None], directory: Path) -> tuple[float, object]:
            remote.git("update-ref", "refs/heads/main", old)
            folder = remote.clone(directory / "clone", "--no-local")
            time.sleep(1.1)  # as a clone in daily use is: no racy index entries
            plain_git("update-index", "--really-refresh", "--force-write-index", cwd=folder)
            update(folder)
            remote.git("update-ref", "refs/heads/main", new)
            with Stopwatch() as watch:
                update(folder)
            # Unlike `git status`, this also lists a file whose stamp the index lacks.
            unsettled = plain_git("diff-index", "--name-only", "HEAD", cwd=folder)
            plain_git("read-tree", "HEAD", cwd=folder)  # now the content decides
            changed = plain_git("status", "--porcelain", cwd=folder)
            return watch.seconds, (plain_git("rev-parse", "HEAD", cwd=folder), unsettled, changed)

        costs = race(root, options.repeats, lambda it: timed(pull, it), lambda it: timed(sync, it))
        yield Ratio("Pull of 10,000 changed files", "s", *costs, 0.5)
