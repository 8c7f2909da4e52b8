"""The only code that starts Git: one cap for the whole process, shared fairly, with no prompts."""

from branchworker.admission.actor import capacity, snapshot
from branchworker.admission.cancellation import AdmissionCancelled, Cancellation
from branchworker.admission.connections import SshConnections
from branchworker.admission.endpoint import Endpoint
from branchworker.admission.failures import Blame, Failure, GitError, diagnose
from branchworker.admission.parallel import Threads, fan_out
from branchworker.admission.redaction import redact
from branchworker.admission.result import GitResult
from branchworker.admission.runner import require_git, run_git
from branchworker.admission.slots import ClassSnapshot, Snapshot
from branchworker.admission.work import Budget, WorkClass

__all__ = [
    "AdmissionCancelled",
    "Blame",
    "Budget",
    "Cancellation",
    "ClassSnapshot",
    "Endpoint",
    "Failure",
    "GitError",
    "GitResult",
    "Snapshot",
    "SshConnections",
    "Threads",
    "WorkClass",
    "capacity",
    "diagnose",
    "fan_out",
    "redact",
    "require_git",
    "run_git",
    "snapshot",
]
