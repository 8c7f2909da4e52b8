"""How much publishers ask of remotes at once, and how long each may stay silent. No thread or I/O.

Admission never takes a slot back, so a command that hangs keeps one until its budget ends. Only a
few commands therefore get a long budget:

- A third of the cap gets the full one, a quarter gets 20 s of silence, and the rest get 3 s.
- A repository that has outlasted a budget waits for a longer one, until it answers. One more
  place of 20 s is kept for a host that holds none, so that it need not wait for a dead one.
- Those that have outlasted even the full budget go last, and are one fewer than its places.
- Each class asks admission for as many commands as there are slots. That keeps every slot busy
  and every class in the rotation, and keeps a dead host's backlog out of the queue.
- For a while after a new stall, hosts that stalled or have never answered share a quarter of the
  cap for their short tries. The newest goes first, as the older ones came with those that hang.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from branchworker.admission import WorkClass

SHORT, MEDIUM, FULL = 3.0, 20.0, math.inf
_WARY_FOR = 30.0


class Route(NamedTuple):
    """Pushes are judged apart from reads, which go on working while a hook hangs."""

    place: str
    pushes: bool


@dataclass(eq=False, slots=True)
class Errand:
    """One try of a network command. Compared by identity."""

    work: WorkClass
    host: Route
    repository: Route
    is_local: bool = False
    has_own_budget: bool = False
    outlasted: float = 0.0  # by its last try
    silence: float = 0.0  # that it is allowed, once it may start


class Patience:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._places = {FULL: max(1, capacity // 3), MEDIUM: capacity // 4}
        self._most_hung = max(1, self._places[FULL] - 1)
        self._spare_places = capacity // 12
        self._doubtful_places = max(1, capacity // 4)
        self._waiting: dict[Errand, None] = {}
        self._started: set[Errand] = set()
        self._outlasted: dict[Route, float] = {}
        self._hung: set[Route] = set()
        self._stalled: dict[Route, float] = {}  # hosts, and when
        self._answered: set[str] = set()

    def enter(self, errand: Errand, now: float) -> list[Errand]:
        """Returns the errands that may start now."""
        if not errand.has_own_budget:
            errand.outlasted = max(errand.outlasted, self._outlasted.get(errand.repository, 0))
        self._waiting[errand] = None
        return self._start(now)

    def leave(self, errand: Errand, answered: bool | None, now: float) -> list[Errand]:
        """`answered` is False after a timeout, and None if nothing was learned."""
        self._waiting.pop(errand, None)
        self._started.discard(errand)
        if answered:
            self._answered.add(errand.host.place)
            self._outlasted.pop(errand.repository, None)
            self._hung.discard(errand.repository)
        elif answered is not None:
            if not errand.outlasted:  # otherwise it is no news
                self._stalled[errand.host] = now
            if not errand.has_own_budget:
                self._outlasted[errand.repository] = min(errand.silence, MEDIUM)
                if errand.silence == FULL:
                    self._hung.add(errand.repository)
        return self._start(now)

    def _start(self, now: float) -> list[Errand]:
        self._stalled = {host: at for host, at in self._stalled.items() if now < at + _WARY_FOR}
        asked = Counter(it.work for it in self._started)
        held = Counter(it.silence for it in self._started)
        doubtful = sum(it.silence == SHORT and self._is_doubtful(it) for it in self._started)
        holders = {it.host.place for it in self._started if it.silence > SHORT}
        # By repository, since one that hangs for some branches may have healthy ones too.
        hung = {it.repository for it in self._started if self._is_hung(it)}
        starting = []
        for errand in self._in_turn():
            if asked[errand.work] >= self._capacity:
                continue
            if self._is_hung(errand) and len(hung - {errand.repository}) >= self._most_hung:
                continue
            free = [it for it, places in self._places.items() if held[it] < places]
            is_spared = errand.outlasted == SHORT and errand.host.place not in holders
            if is_spared and held[MEDIUM] < self._places[MEDIUM] + self._spare_places:
                free.append(MEDIUM)
            in_doubt = self._is_doubtful(errand)
            if not in_doubt or doubtful < self._doubtful_places:
                free.append(SHORT)
            if free and free[0] > errand.outlasted:
                errand.silence = free[0]
                asked[errand.work] += 1
                held[errand.silence] += 1
                doubtful += in_doubt and errand.silence == SHORT
                if self._is_hung(errand):
                    hung.add(errand.repository)
                del self._waiting[errand]
                self._started.add(errand)
                starting.append(errand)
        return starting

    def _in_turn(self) -> list[Errand]:
        waiting = sorted(self._waiting, key=self._is_hung) if self._hung else list(self._waiting)
        if not self._stalled:
            return waiting
        slow = [it for it in waiting if it.outlasted]
        rest = [it for it in self._waiting if not it.outlasted]
        doubtful = [it for it in reversed(rest) if self._is_doubtful(it)]
        doubtful.sort(key=lambda it: it.host in self._stalled)
        return [*slow, *(it for it in rest if not self._is_doubtful(it)), *doubtful]

    def _is_hung(self, errand: Errand) -> bool:
        return not errand.has_own_budget and errand.repository in self._hung

    def _is_doubtful(self, errand: Errand) -> bool:
        known = errand.is_local or errand.host.place in self._answered
        return bool(self._stalled) and (errand.host in self._stalled or not known)
