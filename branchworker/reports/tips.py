"""The remote's tip for readers of files, with one fetch for all who wait at the same time."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from branchworker.admission import GitError
from branchworker.reports.views import View


@dataclass(slots=True)
class _LastFetch:
    turn: threading.Lock = field(default_factory=threading.Lock)
    began: float = float("-inf")
    settled_tip: str | None = None  # the journal's, when it began
    found: str | None = None
    failed: bool = False


class FreshTips:
    """A fetch serves whoever asked before it began, unless the service has published since.

    Sharing one that was already under way would miss what was pushed just before the question.
    """

    def __init__(self, settled_tip: Callable[[int], str | None]) -> None:
        self._settled_tip = settled_tip
        self._branches: dict[int, _LastFetch] = {}

    def get(self, branch: int, view: View, asked_at: float) -> str | None:
        """During an outage, the last known tip."""
        last = self._branches.setdefault(branch, _LastFetch())
        with last.turn:
            began, settled_tip = time.monotonic(), self._settled_tip(branch)
            if not asked_at < last.began <= began or last.settled_tip != settled_tip:
                try:
                    last.found, last.failed = view.published(fresh=True), False
                except GitError:
                    last.failed = True
                last.began, last.settled_tip = began, settled_tip
            if not last.failed:
                return last.found
        return view.published()
