"""What the terminal shows while a service runs."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from branchworker.events.notices import Conflicted, Failed, Notice, Progress, Published
from branchworker.events.signals import Signals
from branchworker.events.text import counted

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_PLAIN_PROGRESS_INTERVAL = 2.0


def say(line: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the final flush
        print(line, flush=True)


def warn(line: str) -> None:
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


class Narrator:
    """One line for each push, failure and conflict, and progress on a long scan.

    For a run that ends at its first failure, `failures` is off, and `told` keeps the lines.
    A `clone` with no remote is its own destination, to which nothing is pushed.
    """

    def __init__(
        self, signals: Signals, *, failures: bool = True, clone: str | None = None
    ) -> None:
        self.pushed = self.conflicted = False
        self.told: set[str] = set()
        self.subjects: set[str] = set()  # of what was pushed, kept like `told`
        self._failures = failures
        self._clone = clone
        self._bar: Bar | None = None
        self._progress_at = time.monotonic() + _PLAIN_PROGRESS_INTERVAL
        for signal in signals:
            if signal not in (signals.window_closed, signals.fetched):
                signal.connect(self._tell)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_bar()

    def _tell(self, notice: Notice) -> None:
        if isinstance(notice, Progress):
            self._show_progress(notice)
            return
        self._end_bar()
        self.pushed |= isinstance(notice, Published)
        self.conflicted |= isinstance(notice, Conflicted)
        line = str(notice)
        if isinstance(notice, Published) and notice.remote == self._clone:
            line = notice.told_as("Added", notice.branch)
        if not self._failures:
            self.told.add(line)
            if isinstance(notice, Published):
                self.subjects.update(commit.subject for commit in notice.commits)
        if self._failures or not isinstance(notice, Failed):
            (say if notice.level == "INFO" else warn)(f"{time.strftime('%H:%M:%S')} {line}")

    def _show_progress(self, notice: Progress) -> None:
        if notice.done == notice.total:
            self._end_bar()
            warn(f"Read {counted(notice.total, 'file')}; committing")
        elif sys.stderr.isatty():
            bar = self._bar or self._start_bar()
            bar.update(bar.task_ids[0], completed=notice.done, total=notice.total)
        elif time.monotonic() >= self._progress_at:
            self._progress_at = time.monotonic() + _PLAIN_PROGRESS_INTERVAL
            warn(str(notice))

    def _start_bar(self) -> "Bar":
        from rich.console import Console  # slow to load, and only a terminal needs it
        from rich.progress import Progress as Bar

        self._bar = Bar(console=Console(stderr=True), transient=True)
        self._bar.add_task("Reading files")
        self._bar.start()
        return self._bar

    def _end_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
