"""What a finished Git command left behind."""

import re
from dataclasses import dataclass, field

from branchworker.admission.failures import GitError, diagnose
from branchworker.admission.redaction import redact

# `git push --porcelain` reports the refs that failed on stdout.
_REJECTED_REF = re.compile(rb"^!\t.*\t\[(?:rejected|remote rejected|remote failure)\].*", re.M)


@dataclass(frozen=True, slots=True)
class GitResult:
    """`stdout` is exact. `stderr` is redacted and bounded, and has no progress reports."""

    returncode: int
    stdout: bytes = field(repr=False)
    stderr: str

    def error(self) -> GitError:
        """The failure, classified."""
        rejections = b"\n".join(_REJECTED_REF.findall(self.stdout)).decode(errors="replace")
        return diagnose(f"{self.stderr}\n{redact(rejections)}", self.stderr, self.returncode)
