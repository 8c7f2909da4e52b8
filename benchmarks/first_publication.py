"""`branchworker sync` of 50,000 new files, against `git add -A`, `commit` and `push`."""

import compileall
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import (
    Options,
    Ratio,
    Result,
    Stopwatch,
    check,
    plain_git,
    race,
    scratch,
    tree_of,
)
from fixtures import cli
from fixtures.git import BareRemote
from fixtures.trees import sample_folder

FILES = 50_000


def run(options: Options) -> Iterator[Result]:
    # As an installation does. Under PYTHONDONTWRITEBYTECODE, each start would compile a checkout.
    for package in ("admission", "branchworker", "events", "workers"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    with scratch() as root:
        costs = compare(root, sample_folder(root / "folder", FILES), options.repeats)
        yield Ratio("First publication of 50,000 files", "s", *costs, 2)
    with scratch() as root:
        costs = compare(root, sample_folder(root / "folder", FILES, flat=True), options.repeats)
        yield Ratio("First publication, all in one directory", "s", *costs, None)
    with scratch() as root:
        library, installed = sysconfig.get_path("stdlib"), shutil.ignore_patterns("site-packages")
        folder = shutil.copytree(library, root / "folder", symlinks=True, ignore=installed)
        costs = compare(root, folder, options.repeats)
        yield Ratio("First publication of Python's standard library", "s", *costs, None)


def compare(root: Path, folder: Path, repeats: int) -> tuple[float, float]:
    def baseline(directory: Path) -> tuple[float, object]:
        remote = BareRemote(directory / "remote.git")
        git = ["--git-dir", directory / "local.git", "--work-tree", folder]
        with Stopwatch() as watch:
            plain_git(*git, "init", "--quiet", "--initial-branch=main")
            plain_git(*git, "add", "-A")
            plain_git(*git, "commit", "--quiet", "-m", "Add files")
            plain_git(*git, "push", "--quiet", remote.url, "main")
        return watch.seconds, tree_of(remote)

    def ours(directory: Path) -> tuple[float, object]:
        remote = BareRemote(directory / "remote.git")
        with Stopwatch() as watch:
            options = ["--state-dir", str(directory / "state"), "--allow", "*.pem"]  # its test keys
            done = cli.run("sync", folder, "--remote", remote.url, *options)
        check(done.returncode == 0, done.stderr)
        return watch.seconds, tree_of(remote)

    return race(root, repeats, baseline, ours)
