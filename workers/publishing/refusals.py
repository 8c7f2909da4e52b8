"""Tells a write that the remote refuses for its content from a remote that refuses everything.

Git reports both alike, so the evidence is the remote's words or an experiment: push less, in
order, until one write stands alone. That write is set aside if the message speaks of size or
secrets or names its path, or if the remote takes other writes meanwhile. Otherwise this is an
outage, and everything keeps its place.
"""

import re
from dataclasses import replace

from branchworker.events.text import to_text
from branchworker.workers.commits.changes import coalesce
from branchworker.workers.journal.pending import PendingWrite

_ABOUT_CONTENT = re.compile(
    r"too (large|big|long)|file size|size limit|large files?|exceeds? .*(size|limit)|\b413\b"
    r"|\bsecrets?\b|push protection|private key|\bleak|fsck|forbidden (file|content|word)",
    re.IGNORECASE,
)
_ABOUT_EVERYTHING = re.compile(
    r"protected|permission|not (allowed|permitted|authorized) to push|read.only|archived|quota"
    r"|maintenance|frozen|freeze|\blocked|pull request|checked out|no space|try again|expired",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[^\s'\"`,;:()<>\[\]]+")
_MOST_SUSPECTS = 32


class RefusalSearch:
    """Chooses what to push next. Until something is refused, that is everything."""

    def __init__(self, writes: list[PendingWrite], failures: int) -> None:
        self._queue = writes
        self._width = len(writes)
        self._ahead: list[PendingWrite] = []  # refused alone, or changing nothing
        self._unproven: list[PendingWrite] = []
        self._refusal: Exception | None = None
        self._remote_takes_writes = False
        # Each retry looks further, so that a run of bad writes cannot block the branch for good.
        self._patience = min(2 << min(failures, 8), _MOST_SUSPECTS)

    @property
    def finished(self) -> bool:
        return not self._queue and not self._ahead

    @property
    def searching(self) -> bool:
        return self._refusal is not None

    def selection(self) -> list[PendingWrite]:
        return self._ahead + self._queue[: self._width]

    def landed(self, *, with_commit: bool) -> None:
        self._remote_takes_writes |= with_commit and self.searching
        self._queue = self._queue[self._width :]
        self._width = len(self._queue) if self._ahead else self._width * 2
        self._ahead, self._unproven = [], []

    def may_settle_without_commit(self) -> bool:
        """A push of nothing proves nothing, unless later edits have undone the suspects."""
        trusted = (write for write in self.selection() if write.refusal is None)
        undone = {edit.path for write in trusted for edit in write.edits}
        if all(edit.path in undone for write in self._unproven for edit in write.edits):
            return True
        self._ahead = self.selection()
        self._queue = self._queue[self._width :]
        if not self._queue and self._refusal is not None:
            raise self._refusal
        return False

    def refused(self, refusal: Exception, words: str) -> None:
        """Narrow the search, or raise the refusal if it is an outage."""
        first_refusal = not self.searching
        self._refusal = refusal
        tried = self._queue[: self._width]
        about_content = bool(_ABOUT_CONTENT.search(words))
        named = _named_paths(tried, words)
        if not tried or (_ABOUT_EVERYTHING.search(words) and not (about_content or named)):
            raise refusal
        if len(tried) > 1:
            self._width = 1 if first_refusal else len(tried) // 2
        elif parts := _divided(tried[0], named):
            self._queue[:1] = parts
            self._width = 1
        else:
            self._set_aside(words, proven=about_content or bool(named))
            if self._unproven and (not self._queue or len(self._unproven) >= self._patience):
                raise refusal

    def _set_aside(self, words: str, *, proven: bool) -> None:
        suspect = replace(self._queue.pop(0), refusal=f"the remote refused it: {words}")
        self._ahead.append(suspect)
        if not proven and not self._remote_takes_writes:
            self._unproven.append(suspect)
        self._remote_takes_writes = False
        self._width = 1 if self._unproven else len(self._queue)


def _named_paths(writes: list[PendingWrite], words: str) -> set[bytes]:
    """A name without a dot or a slash could be any word of the message."""
    tokens = {token.rstrip(".") for token in _WORDS.findall(words)}
    named = set()
    for path in {edit.path for write in writes for edit in write.edits}:
        text = to_text(path)
        if ("." in text or "/" in text) and (text in tokens or (" " in text and text in words)):
            named.add(path)
    return named


def _divided(write: PendingWrite, named: set[bytes]) -> list[PendingWrite]:
    """Two parts of a window, the likelier culprit last; nothing if it cannot be divided."""
    paths = list(dict.fromkeys(edit.path for edit in coalesce(write.edits)))
    if not write.divisible or len(paths) < 2:
        return []
    later = named if 0 < len(named) < len(paths) else set(paths[len(paths) // 2 :])
    return [
        replace(write, partial=True, edits=[e for e in write.edits if (e.path in later) is last])
        for last in (False, True)
    ]
