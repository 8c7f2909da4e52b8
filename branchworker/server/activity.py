"""The recent past, for the status page: commits, and samples of backlog and latency."""

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from branchworker.events.errors import StateError
from branchworker.events.notices import Published
from branchworker.events.outcomes import Commit
from branchworker.service import Service

_INTERVAL = 2.0
_SAMPLES = 300
_COMMITS = 200
_LATENCIES_PER_SAMPLE = 10_000


@dataclass(frozen=True, slots=True)
class Sample:
    at: float
    backlog_edits: int
    latency: float | None  # the median of what was published since the sample before


@dataclass(frozen=True, slots=True)
class Pushed:
    remote: str
    branch: str
    commit: Commit


class Activity:
    """Samples from its creation until `close`, so that a page opened later has a past to show."""

    def __init__(self, service: Service) -> None:
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES)
        self.commits: deque[Pushed] = deque(maxlen=_COMMITS)  # the newest first
        self._journal = service.context.journal
        self._latencies: deque[float] = deque(maxlen=_LATENCIES_PER_SAMPLE)
        self._stopped = threading.Event()
        service.signals.published.connect(self._note)
        self._thread = threading.Thread(target=self._run, name="branchworker-samples", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _note(self, notice: Published) -> None:
        self._latencies.extend(notice.latencies)
        newest = notice.commits[-_COMMITS:]
        self.commits.extendleft([Pushed(notice.remote, notice.branch, it) for it in newest])

    def _run(self) -> None:
        while True:
            latencies = [self._latencies.popleft() for _ in range(len(self._latencies))]
            with suppress(StateError):
                backlog = sum(self._journal.unpublished_edits().values())
                latency = round(median(latencies), 3) if latencies else None
                self.samples.append(Sample(round(time.time(), 1), backlog, latency))
            if self._stopped.wait(_INTERVAL):
                return
