"""One command's claim on a slot."""

from dataclasses import dataclass, field

from branchworker.admission.cancellation import Cancellation
from branchworker.admission.work import WorkClass


@dataclass(frozen=True, eq=False, slots=True)
class Ticket:
    """Compared by identity."""

    work: WorkClass
    cancellation: Cancellation = field(default_factory=Cancellation)
