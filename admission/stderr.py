"""Git's stderr as it streams in, cut down to what is worth and safe to show."""

import re
from collections import deque

from branchworker.admission.redaction import redact

_LINES_AT_EACH_END = 100
_LONGEST_LINE = 1000
# Lines are cut only after redaction; the slack keeps a secret across the cut recognisable.
_LONGEST_RAW_LINE = 16 * 1024

_LINE_BREAK = re.compile(rb"[\r\n]")
_TERMINAL_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PROGRESS = re.compile(
    r"(remote: )?("
    r"[A-Z][A-Za-z ]+: +\d+% \(\d+/\d+\)"
    r"|(Enumerating objects|Counting objects|Checking connectivity): \d+"
    r"|Delta compression using up to"
    r"|Total \d+ \(delta"
    r"|(download|upload) \d+/\d+ \d+/\d+ "  # Git LFS
    r")"
)


class StderrLog:
    """Keeps the first and the last lines, without progress reports or terminal controls."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=_LINES_AT_EACH_END)
        self._count = 0
        self._unfinished = b""

    def feed(self, chunk: bytes) -> None:
        *lines, rest = _LINE_BREAK.split(self._unfinished + chunk)
        self._unfinished = rest[:_LONGEST_RAW_LINE]
        for line in lines:
            self._keep(line[:_LONGEST_RAW_LINE])

    def finish(self) -> str:
        return "\n".join(line[:_LONGEST_LINE] for line in redact(self.unmasked()).split("\n"))

    def unmasked(self) -> str:
        """Once the stream has ended. Never to be shown."""
        self.feed(b"\n")
        omitted = self._count - len(self._first) - len(self._last)
        gap = [f"[{omitted} lines omitted]"] if omitted else []
        return "\n".join([*self._first, *gap, *self._last])

    def _keep(self, raw: bytes) -> None:
        line = _TERMINAL_CONTROLS.sub("", raw.decode(errors="replace")).rstrip()
        if not line or _PROGRESS.match(line):
            return
        self._count += 1
        (self._first if len(self._first) < _LINES_AT_EACH_END else self._last).append(line)
