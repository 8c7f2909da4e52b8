"""Tells a write that the remote refuses for its content from a remote that refuses everything.

Git reports both alike, so the evidence comes from an experiment: push less, in order, until one
write stands alone. That suspect is set aside if the remote takes a later write without it.

Words count for less, since a full quota speaks of size, and a broken secret scanner of secrets.
They decide only if they name the suspect's file and nothing in them suggests an outage. A name
that comes without a reason also needs the remote to have taken a write, or to refuse no other.

Anything else is an outage, in which every write keeps its place.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from branchworker.admission import Blame, Failure, GitError
from branchworker.events.edits import DELETED
from branchworker.events.paths import ATTRIBUTES
from branchworker.events.text import listed, to_text
from branchworker.workers.commits.changes import coalesce
from branchworker.workers.journal.pending import PendingWrite

_ABOUT_CONTENT = re.compile(
    r"too (large|big|long)|file size|size limit|large files?|exceeds? .*(size|limit)"
    r"|\bsecrets?\b|push protection|private key|\bleak|forbidden (file|content|word)",
    re.IGNORECASE,
)
_ABOUT_EVERYTHING = re.compile(
    r"protected|permission|not (allowed|permitted|authorized) to push|read.only|archived|quota"
    r"|maintenance|frozen|freeze|\blocked|pull request|checked out|no space|expired|\blater\b"
    r"|\bdisabled\b|no such file"
    r"|unavailable|not available|unreachable|offline|\bis down|outage|timed? ?out|temporarily"
    r"|internal (server )?error|not found|crashed|traceback|rate.limit|too many (requests|pushes)"
    r"|\b(repo|repository|storage|disk|project|account)('s)? (size|limit|is|has)\b"
    r"|(cannot|could not|unable to|failed to) (connect|reach|contact|start|run|scan)",
    re.IGNORECASE,
)
_WORDS = re.compile(r"[^\s'\"`,;:()<>\[\]]+")
_AS_A_NAME = re.compile(r"(?:\bfile (?=\S+ is )|changing file |\bpath: |^\* )([^\s:]+)", re.M)
_FAILURES_BEFORE_DOUBTING_AN_OUTAGE = 8


class _Evidence(Enum):
    OUTAGE = auto()
    NONE = auto()
    MIXED = auto()  # of an outage and of content
    REASON = auto()  # about content, but of no file
    NAME = auto()
    PROOF = auto()  # a name and a reason


_WRITES_TO_TRY = {_Evidence.REASON: 4, _Evidence.NAME: 8, _Evidence.PROOF: 8}


class _Suspect(NamedTuple):
    write: PendingWrite
    evidence: _Evidence


class RefusalSearch:
    """Chooses what to push next. Until something is refused, that is everything."""

    def __init__(
        self,
        writes: list[PendingWrite],
        failures: int | None,
        kind: Callable[[PendingWrite], object],
    ) -> None:
        """Only writes of one `kind` go together. If `failures` is None, nothing is sought."""
        self._queue = writes
        self._kind = kind
        self._failures = failures
        self._width = len(writes)
        self._ahead: list[PendingWrite] = []  # refused alone, or changing nothing
        self._unproven: list[_Suspect] = []
        self._refusal: GitError | None = None
        self._took_any = False

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def extend(self, writes: list[PendingWrite]) -> None:
        """Before the first push."""
        self._queue += writes
        self._width = len(self._queue)

    @property
    def finished(self) -> bool:
        return not self._queue and not self._ahead

    @property
    def searching(self) -> bool:
        return self._refusal is not None

    def selection(self) -> list[PendingWrite]:
        return self._ahead + self._batch()

    def _batch(self) -> list[PendingWrite]:
        return next((list(run) for _, run in groupby(self._queue[: self._width], self._kind)), [])

    def landed(self, *, with_commit: bool) -> None:
        if with_commit and self.searching:
            self._took_any = True
        del self._queue[: len(self._batch())]
        self._width = len(self._queue) if self._ahead else self._width * 2
        self._ahead, self._unproven = [], []

    def may_settle_without_commit(self) -> bool:
        """A push of nothing proves nothing, so the search goes on if suspects are left."""
        if self._suspects_are_undone():
            return True
        self._ahead = self.selection()
        del self._queue[: len(self._batch())]
        if not self._queue:
            self._conclude()
        return not self._queue

    def judged(self, rejection: GitError) -> GitError:
        """A file's name may read like any of the wordings that decide a failure's kind."""
        return rejection.ignoring(map(to_text, _named_paths(self._batch(), rejection)))

    def refused(self, refusal: GitError) -> None:
        """Narrow the search, or raise the refusal if it is an outage."""
        if refusal.kind is not Failure.REFUSED:
            raise refusal
        first_refusal = not self.searching
        self._refusal = refusal
        tried = self._batch()
        named = _named_paths(tried, refusal)
        evidence = _weighed(refusal, named)
        patience = self._patience(evidence)
        if not tried or not patience or refusal.blame is Blame.REMOTE:
            raise refusal
        if len(tried) > 1:
            self._width = 1 if first_refusal else len(tried) // 2
        elif parts := _divided(tried[0], named):
            self._queue[:1] = parts
            self._width = 1
        else:
            self._set_aside(refusal, evidence)
            if not self._queue or len(self._unproven) >= patience:
                self._conclude()

    def _patience(self, evidence: _Evidence) -> int:
        """How many writes to try alone.

        Failures 1, 2, 4, 8… look ever further. So no run of bad writes and no misleading message
        blocks the branch for good, and yet a long outage costs few pushes per retry.
        """
        if self._failures is None:
            return 0
        further = 4 * self._failures if self._failures.bit_count() == 1 else 0
        if evidence is _Evidence.OUTAGE and not self._took_any:
            return further if self._failures >= _FAILURES_BEFORE_DOUBTING_AN_OUTAGE else 0
        return max(further, _WRITES_TO_TRY.get(evidence, 2))

    def _set_aside(self, refusal: GitError, evidence: _Evidence) -> None:
        words = f"{refusal.detail}. {refusal.remedy}" if refusal.blame else refusal.detail
        write = replace(self._queue.pop(0), refusal=f"the remote refused it: {words}")
        self._ahead.append(write)
        if not (evidence is _Evidence.PROOF or (evidence is _Evidence.NAME and self._took_any)):
            self._unproven.append(_Suspect(write, evidence))
        self._width = 1 if self._unproven else len(self._queue)

    def _conclude(self) -> None:
        """There is nothing more to try."""
        if [suspect.evidence for suspect in self._unproven] not in ([], [_Evidence.NAME]):
            assert self._refusal is not None
            raise _with_way_out(self._refusal, self._unproven[0].write)
        self._unproven = []

    def _suspects_are_undone(self) -> bool:
        """Whoever wrote a bad file and then removed it must not be left with a failing branch."""
        trusted = (write for write in self.selection() if write.refusal is None)
        undone = {edit.path for write in trusted for edit in write.edits}
        return all(
            evidence not in (_Evidence.OUTAGE, _Evidence.MIXED)
            and not write.prune
            and all(edit.path in undone for edit in write.edits)
            for write, evidence in self._unproven
        )


def blamed_paths(writes: list[PendingWrite], refusal: GitError) -> set[bytes]:
    """The files that a refusal names, unless it may be about every push."""
    named = _named_paths(writes, refusal)
    refusal = refusal.ignoring(map(to_text, named))
    if refusal.kind is not Failure.REFUSED or refusal.blame is Blame.REMOTE:
        return set()
    return named if _weighed(refusal, named) in (_Evidence.NAME, _Evidence.PROOF) else set()


def _with_way_out(refusal: GitError, suspect: PendingWrite) -> GitError:
    paths = listed(sorted({to_text(edit.path) for edit in suspect.edits}))
    what = f"to {paths}" if paths else "a resync"
    remedy = (
        f"{refusal.remedy} The first write that waits is {what}. It is set aside once the"
        " remote takes a later one; `branchworker pending --discard` (discard_pending) drops all"
        " that its target has waiting."
    )
    return GitError(refusal.kind, refusal.detail, refusal.stderr, remedy=remedy)


def _weighed(refusal: GitError, named: set[bytes]) -> _Evidence:
    words = refusal.detail
    for path in named:  # a file may be called permissions.md, or secrets.txt
        words = words.replace(to_text(path), "")
    has_reason = refusal.blame is Blame.CONTENT or _ABOUT_CONTENT.search(words)
    if refusal.blame is None and _ABOUT_EVERYTHING.search(words):
        return _Evidence.MIXED if has_reason or named else _Evidence.OUTAGE
    if named:
        return _Evidence.PROOF if has_reason else _Evidence.NAME
    return _Evidence.REASON if has_reason else _Evidence.NONE


def _named_paths(writes: list[PendingWrite], refusal: GitError) -> set[bytes]:
    """A name without a dot or a slash could be any word, unless it stands where a name does."""
    words = refusal.detail.lower()  # as Gitea gives a path
    tokens = {token.rstrip(".") for token in _WORDS.findall(words)}
    sure = set(_AS_A_NAME.findall(words))
    named = set()
    for path in {edit.path for write in writes for edit in write.edits}:
        text = to_text(path).lower()
        is_mentioned = text in tokens or (not _WORDS.fullmatch(text) and text in words)
        if text in sure or (is_mentioned and ("." in text or "/" in text)):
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
