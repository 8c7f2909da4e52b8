"""What producers hand to a branch."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from branchworker.events.edits import Edit
from branchworker.events.outcomes import OnConflict

ITEM_OVERHEAD = 1024
"""Counted against the backlog for each edit, so that deletions are not free."""


class Kind(StrEnum):
    EDITS = "edits"  # each edit is an event for the window
    SCAN = "scan"  # one look at a folder: an author's edits are a single event
    ATOMIC = "atomic"
    RESYNC = "resync"
    SAVE = "save"


class Policy(NamedTuple):
    """A target's settings at the moment of acceptance. Work keeps them until it is published."""

    id: int
    target: str
    prefix: bytes
    window: float
    max_window: float
    on_conflict: OnConflict
    template: str


@dataclass(slots=True)
class Submission:
    """One call's edits: one fsync, one receipt."""

    policy: Policy
    kind: Kind
    edits: Sequence[Edit] = ()
    author: str = ""  # of an atomic write, a resync or a save
    message: str | None = None
    prune: bool = False
    key: str | None = None
    cursor: str | None = None
    continues: bool = False  # a later part of a scan too large to hold in memory
    unfinished: bool = False  # and a part that is not the last

    @property
    def items(self) -> int:
        """An empty resync still takes a place in the order, and room in the backlog."""
        return max(len(self.edits), self.kind in (Kind.ATOMIC, Kind.RESYNC))

    @property
    def cost(self) -> int:
        return sum(len(edit.content) for edit in self.edits) + ITEM_OVERHEAD * self.items


class Event(NamedTuple):
    """Consecutive journal entries that no window boundary may separate."""

    author: str
    first: int
    last: int
    size: int


class Accepted(NamedTuple):
    """A submission once it is durable. Its content stays in the journal."""

    receipt: int
    policy: Policy
    kind: Kind
    author: str
    message: str | None
    prune: bool
    events: list[Event]
    cost: int
    at: float
    unfinished: bool = False
