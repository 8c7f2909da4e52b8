"""Tells a failure that a new mirror may cure from one that it cannot."""

import re

from branchworker.admission import Failure, GitError
from branchworker.workers.repository import READ_ERRORS

_FAILURES_BEFORE_A_GUESS = 2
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
    r"no space left|quota exceeded|too many open files|cannot allocate|out of memory", re.IGNORECASE
)


def suggests_damage(error: Exception, earlier_failures: int) -> bool:
    """No list of Git's words is complete, so a failure with no known cause counts if it lasts."""
    if not isinstance(error, GitError):
        return isinstance(error, READ_ERRORS) and not _EXHAUSTED.search(str(error))
    words = f"{error.detail}\n{error.stderr}"
    if error.kind in _ANSWERS or _EXHAUSTED.search(words):
        return False
    if _BROKEN_OFF.search(words):
        return bool(_STORED_DAMAGE.search(words))
    lasting = error.kind is Failure.OTHER and earlier_failures >= _FAILURES_BEFORE_A_GUESS
    return lasting or bool(_LOCAL_DAMAGE.search(words))
