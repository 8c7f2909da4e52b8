"""Tells a failure that a new mirror may cure from one that it cannot."""

import os
import re
from contextlib import ExitStack

from branchworker.admission import Failure, GitError
from branchworker.workers.repository import READ_ERRORS

_FAILURES_BEFORE_A_GUESS = 2
_SPARE_DESCRIPTORS = 40  # a reader of a mirror holds one for each pack
_ANSWERS = (Failure.AUTHENTICATION, Failure.REFUSED, Failure.TIMEOUT)
_LOCAL_DAMAGE = re.compile(
    r"^(?!remote:).*(corrupt|bad (tree |config )?object|bad config line|unable to read|bad ref"
    r"|can't load (tree|object)|could not (read|parse commit) \w{40}|not a valid"
    r"|not a git repository"
    r"|\.lock': File exists|inflate|(invalid|bad) shallow|packfile .* (does not match|cannot be)"
    r"|index file .* too small|non-monotonic|wrong index|missing (tree|commit) object|not a tree"
    r"|from promisor remote|bad \w+ config value"
    r"|blob not found|unpack failed|missing necessary|cannot enter|broken|does not exist"
    r"|failed to traverse|too short to be a packfile|revision walk setup)",
    re.MULTILINE | re.IGNORECASE,
)
# A download that breaks off is reported in the same words as a pack that has rotted.
_BROKEN_OFF = re.compile(
    r"early eof|invalid index-pack output|on the remote side|broken pipe|repository .*not exist",
    re.IGNORECASE,
)
# But it never speaks of an object that was stored before it began.
_STORED_DAMAGE = re.compile(
    r"^(?!remote:).*(/objects/(pack/pack-|[0-9a-f]{2}/)|unresolved delta|Could not read \w{40}"
    r"|existing object|SHA1 COLLISION|local object \w{40} is corrupt)",
    re.MULTILINE,
)
_EXHAUSTED = re.compile(
    r"no space left|quota exceeded|too many open files|cannot allocate|out of memory"
    r"|resource temporarily unavailable|(cannot|unable to) (fork|create \w* ?(thread|pipe))"
    r"|can't start new thread|mmap failed|failed to mmap|(died of|killed by) signal 9",
    re.IGNORECASE,
)


def suggests_damage(error: Exception, earlier_failures: int) -> bool:
    """No list of Git's words is complete, so a failure with no known cause counts if it lasts."""
    if suggests_exhaustion(error):
        return False
    if not isinstance(error, GitError):
        return isinstance(error, READ_ERRORS)
    words = _words_of(error)
    if error.kind in _ANSWERS:
        return False
    if _BROKEN_OFF.search(words):
        return bool(_STORED_DAMAGE.search(words))
    lasting = error.kind is Failure.OTHER and earlier_failures >= _FAILURES_BEFORE_A_GUESS
    return lasting or bool(_LOCAL_DAMAGE.search(words))


def suggests_exhaustion(error: Exception) -> bool:
    """Whether the machine has run out of something, which says nothing about the mirror.

    Without a descriptor, libgit2 reports that the repository or an object is not there.
    """
    return (
        isinstance(error, MemoryError)
        or bool(_EXHAUSTED.search(_words_of(error)))
        or not _has_spare_descriptors()
    )


def _words_of(error: Exception) -> str:
    return f"{error.detail}\n{error.stderr}" if isinstance(error, GitError) else str(error)


def _has_spare_descriptors() -> bool:
    with ExitStack() as opened:
        try:
            for _ in range(_SPARE_DESCRIPTORS):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError:
            return False
    return True
