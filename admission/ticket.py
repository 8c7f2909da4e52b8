"""One command's claim on a slot."""

from dataclasses import dataclass, field

from branchworker.admission.cancellation import Cancellation
from branchworker.admission.work import WorkClass


@dataclass(frozen=True, eq=False, slots=True)
class Ticket:
    """Compared by identity. `host` is set for a command that talks to a remote."""

    work: WorkClass
    cancellation: Cancellation = field(default_factory=Cancellation)
    host: str | None = None
    host_is_local: bool = False
