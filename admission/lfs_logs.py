"""Git LFS logs a failure with the remote's URL as it is configured, and with Git's variables."""

import os
import re
from contextlib import suppress
from pathlib import Path

from branchworker.admission.redaction import redact

_LOGGED = re.compile(r"^Errors logged to '?(/.*/logs/[\dT.]+\.log)", re.MULTILINE)


def redact_lfs_logs(stderr: str) -> None:
    """Mask the credentials in the logs that a command says it has left."""
    for log in map(Path, _LOGGED.findall(stderr)):
        with suppress(OSError):
            log.write_bytes(os.fsencode(redact(os.fsdecode(log.read_bytes()))))
