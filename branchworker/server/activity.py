"""The recent past, for the status page: commits, and samples of backlog and latency."""

import time
from collections import deque
from dataclasses import dataclass
from statistics import median

from branchworker.admission import Threads
from branchworker.events.notices import Published
from branchworker.events.outcomes import Commit
from branchworker.service import Service
from branchworker.workers.tracker import Tracker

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
        service.signals.published.connect(self._note)
        self._thread = Threads(1, "branchworker-samples")
        self._thread.submit(self._sample)
        self._tracker = Tracker(
            service.context.system_clock, _INTERVAL, lambda: self._thread.submit(self._sample)
        )

    def close(self) -> None:
        self._tracker.stop()
        self._thread.close()

    def _note(self, notice: Published) -> None:
        self._latencies.extend(notice.latencies)
        newest = notice.commits[-_COMMITS:]
        self.commits.extendleft([Pushed(notice.remote, notice.branch, it) for it in newest])

    def _sample(self) -> None:
        latencies = [self._latencies.popleft() for _ in range(len(self._latencies))]
        backlog = sum(self._journal.unpublished_edits().values())
        latency = round(median(latencies), 3) if latencies else None
        self.samples.append(Sample(round(time.time(), 1), backlog, latency))
