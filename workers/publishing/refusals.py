"""Tells a write that the remote refuses for its content from a remote that refuses everything.

Git reports both alike, so the evidence comes from an experiment: push less, in order, until one
write stands alone. That suspect is set aside if the remote takes the write before or after it.

Words count for less, since a broken secret scanner speaks of secrets too. They decide only if
nothing in them suggests an outage, and they either give a reason and name the suspect's file, or
do one of the two while no other write is refused as well.

Anything else is an outage, in which every write keeps its place.
"""

import re
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from branchworker.events.edits import DELETED
from branchworker.events.paths import ATTRIBUTES
from branchworker.events.text import to_text
from branchworker.workers.commits.changes import coalesce
from branchworker.workers.journal.pending import PendingWrite

_ABOUT_CONTENT = re.compile(
    r"too (large|big|long)|file size|size limit|large files?|exceeds? .*(size|limit)"
    r"|\bsecrets?\b|push protection|private key|\bleak|forbidden (file|content|word)",
    re.IGNORECASE,
)
# Said by Git or the web server, about the very bytes that were sent.
_ABOUT_THE_PACK = re.compile(r"(HTTP|error:) 413\b|pack exceeds maximum allowed size|fsck error")
_ABOUT_EVERYTHING = re.compile(
    r"protected|permission|not (allowed|permitted|authorized) to push|read.only|archived|quota"
    r"|maintenance|frozen|freeze|\blocked|pull request|checked out|no space|expired|\blater\b"
    r"|unavailable|not available|unreachable|offline|\bis down|outage|timed? ?out|temporarily"
    r"|internal (server )?error|not found|crashed|traceback|rate.limit|too many (requests|pushes)"
    r"|\b(repo|repository|storage|disk|project|account)('s)? (size|limit|is|has)\b"
    r"|(cannot|could not|unable to|failed to) (connect|reach|contact|start|run|scan)",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[^\s'\"`,;:()<>\[\]]+")
_FAILURES_BEFORE_DOUBTING_AN_OUTAGE = 8


class _Evidence(Enum):
    OUTAGE = auto()
    NONE = auto()
    MIXED = auto()  # of an outage and of content
    HINT = auto()
    PROOF = auto()


class _Suspect(NamedTuple):
    write: PendingWrite
    evidence: _Evidence


class RefusalSearch:
    """Chooses what to push next. Until something is refused, that is everything."""

    def __init__(self, writes: list[PendingWrite], failures: int) -> None:
        self._queue = writes
        self._failures = failures
        self._width = len(writes)
        self._ahead: list[PendingWrite] = []  # refused alone, or changing nothing
        self._unproven: list[_Suspect] = []
        self._refusal: Exception | None = None
        self._took_previous = False
        self._took_any = False

    @property
    def finished(self) -> bool:
        return not self._queue and not self._ahead

    @property
    def searching(self) -> bool:
        return self._refusal is not None

    def selection(self) -> list[PendingWrite]:
        return self._ahead + self._queue[: self._width]

    def landed(self, *, with_commit: bool) -> None:
        if with_commit and self.searching:
            self._took_previous = self._took_any = True
        self._queue = self._queue[self._width :]
        self._width = len(self._queue) if self._ahead else self._width * 2
        self._ahead, self._unproven = [], []

    def may_settle_without_commit(self) -> bool:
        """A push of nothing proves nothing, so the search goes on if suspects are left."""
        if self._suspects_are_undone():
            return True
        self._ahead = self.selection()
        self._queue = self._queue[self._width :]
        if not self._queue:
            self._conclude()
        return not self._queue

    def refused(self, refusal: Exception, words: str) -> None:
        """Narrow the search, or raise the refusal if it is an outage."""
        first_refusal = not self.searching
        self._refusal = refusal
        tried = self._queue[: self._width]
        named = _named_paths(tried, words)
        evidence = _weighed(words, named)
        patience = self._patience(evidence)
        if not tried or not patience:
            raise refusal
        if len(tried) > 1:
            self._width = 1 if first_refusal else len(tried) // 2
        elif parts := _divided(tried[0], named):
            self._queue[:1] = parts
            self._width = 1
        else:
            self._set_aside(words, evidence)
            if not self._queue or len(self._unproven) >= patience:
                self._conclude()

    def _patience(self, evidence: _Evidence) -> int:
        """How many writes to try alone.

        Failures 1, 2, 4, 8… look ever further. So no run of bad writes and no misleading message
        blocks the branch for good, and yet a long outage costs few pushes per retry.
        """
        further = 4 * self._failures if self._failures.bit_count() == 1 else 0
        if evidence is _Evidence.OUTAGE and not self._took_any:
            return further if self._failures >= _FAILURES_BEFORE_DOUBTING_AN_OUTAGE else 0
        return max(further, 8 if evidence in (_Evidence.HINT, _Evidence.PROOF) else 2)

    def _set_aside(self, words: str, evidence: _Evidence) -> None:
        write = replace(self._queue.pop(0), refusal=f"the remote refused it: {words}")
        self._ahead.append(write)
        proven = {
            _Evidence.PROOF: True,
            _Evidence.HINT: self._took_any,
            _Evidence.NONE: self._took_previous,
        }.get(evidence, False)  # an outage may have begun since the last write was taken
        if not proven:
            self._unproven.append(_Suspect(write, evidence))
        self._took_previous = False
        self._width = 1 if self._unproven else len(self._queue)

    def _conclude(self) -> None:
        """There is nothing more to try."""
        if [suspect.evidence for suspect in self._unproven] not in ([], [_Evidence.HINT]):
            assert self._refusal is not None
            raise self._refusal
        self._unproven = []

    def _suspects_are_undone(self) -> bool:
        """Whoever wrote a bad file and then removed it must not be left with a failing branch."""
        trusted = (write for write in self.selection() if write.refusal is None)
        undone = {edit.path for write in trusted for edit in write.edits}
        return all(
            evidence in (_Evidence.NONE, _Evidence.HINT)
            and not write.prune
            and all(edit.path in undone for edit in write.edits)
            for write, evidence in self._unproven
        )


def _weighed(words: str, named: set[bytes]) -> _Evidence:
    if _ABOUT_THE_PACK.search(words):
        return _Evidence.PROOF
    for path in named:  # a file may be called permissions.md, or secrets.txt
        words = words.replace(to_text(path), "")
    clues = bool(_ABOUT_CONTENT.search(words)) + bool(named)
    if _ABOUT_EVERYTHING.search(words):
        return _Evidence.MIXED if clues else _Evidence.OUTAGE
    return (_Evidence.NONE, _Evidence.HINT, _Evidence.PROOF)[clues]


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
    edits = coalesce(write.edits)
    paths = list(dict.fromkeys(edit.path for edit in edits))
    if not write.divisible or len(paths) < 2:
        return []
    # Deletions and attributes stay ahead of the files that they make way for or govern.
    later = named & {e.path for e in edits if e.mode != DELETED and not e.path.endswith(ATTRIBUTES)}
    if not 0 < len(later) < len(paths):
        later = set(paths[len(paths) // 2 :])
    return [
        replace(write, partial=True, edits=[e for e in write.edits if (e.path in later) is last])
        for last in (False, True)
    ]
