"""What producers hand to a branch."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from branchworker.events.edits import Edit
from branchworker.events.outcomes import OnConflict
from branchworker.events.paths import ATTRIBUTES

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
    key: str | None = field(init=False, default=None)
    cursor: str | None = None
    continues: bool = False  # a later part of a scan too large to hold in memory
    unfinished: bool = False  # and a part that is not the last
    is_joined: bool = field(init=False)
    cost: int = field(init=False)
    digest: str | None = field(init=False, default=None)  # tells a reused key from a repeat

    def __post_init__(self) -> None:
        """On the caller's thread, since neither an event loop nor the journal should wait."""
        self.is_joined = is_joined(self.kind, (edit.path for edit in self.edits))
        self.cost = sum(len(edit.content) for edit in self.edits) + ITEM_OVERHEAD * self.items

    @property
    def items(self) -> int:
        """An empty resync still takes a place in the order, and room in the backlog."""
        return max(len(self.edits), self.kind in (Kind.ATOMIC, Kind.RESYNC))

    def set_key(self, key: str) -> None:
        """Once all else is final. Edit by edit, so that no step keeps the GIL for long."""
        head = ascii((self.kind.value, self.author, self.message, self.prune))
        digest = hashlib.sha256(f"{head[:-1]}, [".encode())
        for number, it in enumerate(self.edits):
            described = ascii((*it[:6], it.expect) if it.expect else it[:6])
            digest.update(f"{', ' if number else ''}{described}".encode())
        digest.update(b"])")
        self.key, self.digest = key, digest.hexdigest()[:32]


def is_joined(kind: Kind, paths: Iterable[bytes]) -> bool:
    """Whether an author's consecutive edits are one event.

    Apart from the files that it governs, a change of attributes could let one past a filter.
    """
    return kind is not Kind.EDITS or any(path.endswith(ATTRIBUTES) for path in paths)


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
