"""How a caller describes a command: who waits for it, and how long it may run."""

from dataclasses import dataclass
from enum import StrEnum

from branchworker.events.errors import InvalidInput


class WorkClass(StrEnum):
    """The queue that a command waits in. Freed slots go round the classes in this order."""

    INTERACTIVE = "interactive"
    LIFECYCLE = "lifecycle"
    BACKGROUND = "background"


@dataclass(frozen=True, slots=True)
class Budget:
    """Seconds that a command may take, counted from its admission.

    `idle` limits the time without a byte in or out, so a slow transfer that reports its progress
    outlives it and a hung one does not.
    """

    idle: float | None = 120
    total: float = 1800

    def __post_init__(self) -> None:
        if not self.total > 0 or not (self.idle is None or self.idle > 0):
            raise InvalidInput(f"a time budget must be more than zero seconds, not {self}")
