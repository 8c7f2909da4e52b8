"""What each engine knows of the processes that share its journal."""

from typing import Protocol

LOOK_INTERVAL = 0.2
SILENT_AFTER = 5.0
"""Seconds without a sign of life, after which a member's leases may be taken."""


class Members(Protocol):
    """`look`, `is_live` and `take_departures` are for the writer's thread."""

    own: int
    peers: frozenset[int]
    met: set[int]  # all that have been members beside this one
    home: str  # names its state directory, where members may have different ones
    spreads: bool  # whether branches are spread over them, or stay with whoever had work first

    @property
    def has_silent_peer(self) -> bool: ...

    def is_present(self, member: int) -> bool:
        """Whether it may still act on what it has added."""

    def is_live(self, member: int | None) -> bool:
        """Whether its leases stand."""

    def is_live_peer(self, member: int | None) -> bool:
        """As of the last look."""

    def is_unheard_since(self, member: int | None, moment: float) -> bool:
        """Whether it counts as a live peer, and yet may have died before that monotonic time."""

    def has_live_at(self, home: str) -> bool: ...

    def look(self) -> None: ...

    def take_departures(self) -> bool:
        """Whether a peer has left or fallen silent since this was last asked."""
