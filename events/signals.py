"""One service's blinker signals."""

from collections.abc import Iterator

from blinker import Signal


class Signals:
    """A receiver takes one argument, the notice, and runs on the service's notifier thread.

    blinker holds receivers weakly: keep a reference, or connect with `weak=False`.
    """

    def __init__(self) -> None:
        self.window_closed = Signal()
        self.published = Signal()
        self.fetched = Signal()
        self.pulled = Signal()
        self.failed = Signal()
        self.paused = Signal()
        self.resumed = Signal()
        self.conflict = Signal()
        self.refused = Signal()
        self.crashed = Signal()
        self.attention = Signal()
        self.progress = Signal()

    def __iter__(self) -> Iterator[Signal]:
        return iter(vars(self).values())
