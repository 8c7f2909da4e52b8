"""What every benchmark shares: results, timing, plain Git and the check that both sides agree."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

from fixtures.git import BareRemote

AUTHORS = ("Ada <ada@example.com>", "Bo <bo@example.com>")


@dataclass(frozen=True)
class Options:
    repeats: int
    gitwatch: Path | None


@dataclass(frozen=True)
class Ratio:
    """Costs, so that less is better on both sides."""

    work: str
    unit: str
    baseline: float
    ours: float
    target: float | None

    @property
    def times(self) -> float:
        return self.baseline / self.ours

    def __str__(self) -> str:
        verdict = "" if self.target is None else _verdict(self.times >= self.target)
        target = "" if self.target is None else f" (target {self.target:g}x)"
        return (
            f"{self.work}: {self.ours:.3g} {self.unit} against {self.baseline:.3g},"
            f" {self.times:.1f}x{target}{verdict}"
        )


@dataclass(frozen=True)
class Budget:
    work: str
    unit: str
    ours: float
    limit: float | None

    def __str__(self) -> str:
        if self.limit is None:
            return f"{self.work}: {self.ours:.3g} {self.unit}"
        verdict = _verdict(self.ours <= self.limit)
        return f"{self.work}: {self.ours:.3g} {self.unit} (at most {self.limit:g}){verdict}"


@dataclass(frozen=True)
class Skipped:
    work: str
    reason: str

    def __str__(self) -> str:
        return f"{self.work}: skipped, {self.reason}"


Result = Ratio | Budget | Skipped


def _verdict(met: bool) -> str:
    return "" if met else "  MISSED"


class Stopwatch:
    seconds = 0.0

    def __enter__(self) -> "Stopwatch":
        os.sync()  # the other side's unwritten files are not this side's cost
        self._began = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._began


@contextmanager
def scratch() -> Iterator[Path]:
    """A directory that is also the home, so that nobody's Git settings take part."""
    directory = Path(mkdtemp(prefix="branchworker-bench-")).resolve()
    # A detached gc would take a core from whatever is timed next, on either side.
    settings = "[user]\nname = Ada\nemail = ada@example.com\n[gc]\nauto = 0\n"
    (directory / ".gitconfig").write_text(settings)
    before = dict(os.environ)
    os.environ.update(HOME=str(directory), GIT_CONFIG_NOSYSTEM="1")
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        os.environ.pop(name, None)
    try:
        yield directory
    finally:
        os.environ.clear()
        os.environ.update(before)
        shutil.rmtree(directory, ignore_errors=True)


def plain_git(*args: str | Path, cwd: Path | None = None, stdin: bytes | None = None) -> str:
    """Git as a baseline's author would call it."""
    done = subprocess.run(["git", *args], cwd=cwd, input=stdin, capture_output=True, check=True)
    return done.stdout.decode().strip()


def copy_of(remote: BareRemote, path: Path) -> BareRemote:
    shutil.copytree(remote.path, path)
    return BareRemote(path)


def tree_of(remote: BareRemote, branch: str = "main") -> str:
    return remote.git("rev-parse", f"{branch}^{{tree}}")


def check(condition: bool, what: str) -> None:
    if not condition:
        raise SystemExit(f"The benchmark is void: {what}")


Side = Callable[[Path], tuple[float, object]]
"""Given an empty directory, does the work and returns its cost and what it left on the remote."""


def race(root: Path, repeats: int, baseline: Side, ours: Side) -> tuple[float, float]:
    """The median cost of each side. They take turns, and must leave the same result."""
    costs: tuple[list[float], list[float]] = ([], [])
    results = []
    for _ in range(repeats):
        for side, side_costs in zip((baseline, ours), costs, strict=True):
            directory = Path(mkdtemp(dir=root))
            cost, result = side(directory)
            side_costs.append(cost)
            results.append(result)
    check(all(result == results[0] for result in results), "the two sides left different trees")
    return median(costs[0]), median(costs[1])


def disk_used(directory: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in directory.rglob("*"))
