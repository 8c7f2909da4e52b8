"""Prometheus metrics. No label holds a name that users choose, so the number of series is fixed."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from branchworker import admission
from branchworker.admission import Failure
from branchworker.events.errors import StateError
from branchworker.events.notices import Conflicted, Failed, Notice, Published, Refused
from branchworker.events.outcomes import CloseReason
from branchworker.server.overview import STATES, BranchLine, Overviews
from branchworker.workers.notifier import Notifier

_LATENCY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 7.5, 10, 15, 30, 60, 120, 300, 1800)
_BY_CLASS = (
    ("in_flight", "in_flight", GaugeMetricFamily, "Git processes that run now."),
    ("waiters", "waiters", GaugeMetricFamily, "Git commands that wait for a slot."),
    ("attempts", "attempts_total", CounterMetricFamily, "Git commands that asked for a slot."),
    ("wait_seconds", "wait_seconds_total", CounterMetricFamily, "Time spent waiting for a slot."),
    ("run_seconds", "run_seconds_total", CounterMetricFamily, "Time spent running Git."),
)


class Metrics:
    """Counts from its creation, which should come before the first target's."""

    def __init__(self, notifier: Notifier) -> None:
        self._notifier, signals = notifier, notifier.signals
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"branchworker_{name}_total", meaning, labels, registry=registry)

        self._commits = counter("commits", "Published commits, by why they closed.", "reason")
        self._failures = counter("failures", "Failed attempts to publish a branch.", "kind")
        self._conflicts = counter("conflicts", "Conflicts, by their resolution.", "resolution")
        self._refused = counter("refused_files", "Files that were set aside.")
        self._events = {
            "published": counter("pushes", "Pushes that moved a branch, once for each branch."),
            "fetched": counter("fetches", "Fetches, once for each branch."),
            "paused": counter("pauses", "Times that a branch's intake paused."),
            "crashed": counter("worker_restarts", "Workers that restarted from the journal."),
        }
        self._latency = Histogram(
            "branchworker_edit_to_remote_seconds",
            "From the acceptance of a call to the remote's confirmation.",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        for reason in CloseReason:
            self._commits.labels(reason.value)
        for kind in Failure:
            self._failures.labels(kind.value)
        for signal in signals:
            if signal is not signals.window_closed:
                signal.connect(self._count)

    def follow(self, overviews: Overviews) -> None:
        self._registry.register(_Present(overviews))

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def _count(self, notice: Notice) -> None:
        if self._notifier.is_from_peer:  # which counts it, so that sums over processes are right
            return
        if (counter := self._events.get(notice.signal)) is not None:
            counter.inc()
        match notice:
            case Published():
                for reason, count in Tally(commit.reason for commit in notice.commits).items():
                    self._commits.labels(reason).inc(count)
                for latency in notice.latencies:
                    self._latency.observe(latency)
            case Failed():
                self._failures.labels(notice.kind).inc()
            case Conflicted():
                self._conflicts.labels(notice.conflict.resolution).inc()
            case Refused():
                self._refused.inc(len(notice.paths))


class _Present(Collector):
    """What is read when somebody asks, rather than counted along the way."""

    def __init__(self, overviews: Overviews) -> None:
        self._overviews = overviews

    def collect(self) -> Iterator[Metric]:
        yield from self._of_admission()
        try:
            lines = self._overviews.branches()
        except StateError:  # its figures are left out, since zeros would end every alert
            lines = None
        meaning = "Whether the journal can be read."
        yield GaugeMetricFamily("branchworker_journal_readable", meaning, lines is not None)
        if lines is not None:
            yield from self._of_journal(lines)

    def _of_journal(self, lines: list[BranchLine]) -> Iterator[Metric]:
        states = Tally(line.state for line in lines)
        oldest = max((line.unpublished_age or 0 for line in lines), default=0)
        for name, meaning, value in (
            ("backlog_edits", "Unpublished edits.", sum(it.unpublished_edits for it in lines)),
            ("backlog_bytes", "Their content.", sum(it.unpublished_bytes for it in lines)),
            ("backlog_age_seconds", "The age of the oldest unpublished edit.", oldest),
        ):
            yield GaugeMetricFamily(f"branchworker_{name}", meaning, value)
        branches = GaugeMetricFamily("branchworker_branches", "Branches.", labels=["state"])
        for state in STATES:
            branches.add_metric([state], states[state])
        yield branches

    def _of_admission(self) -> Iterator[Metric]:
        slots, meaning = admission.snapshot(), "The most Git processes that may run."
        yield GaugeMetricFamily("branchworker_admission_capacity", meaning, slots.capacity)
        for attribute, name, kind, meaning in _BY_CLASS:
            family = kind(f"branchworker_admission_{name}", meaning, labels=["class"])
            for work, figures in slots.classes.items():
                family.add_metric([work], getattr(figures, attribute))
            yield family
