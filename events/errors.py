"""The errors that callers are meant to catch. Each message is one line that names the cause."""


class BranchworkerError(Exception):
    """Base of every expected failure."""


class InvalidInput(BranchworkerError, ValueError):
    """A path, author, duration, URL or setting that cannot be used. Nothing was stored."""


class TooLarge(InvalidInput):
    """A file or a request is past its limit."""


class KeyReused(InvalidInput):
    """An idempotency key came back with different edits."""


class PreconditionFailed(BranchworkerError):
    """`path` holds the blob `found`, which is not what was expected. Nothing was stored."""

    def __init__(self, message: str, path: str, found: str) -> None:
        super().__init__(message)
        self.path = path
        self.found = found

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.path, self.found)


class NotFound(BranchworkerError, LookupError):
    """No such target, receipt or refused write."""


class Paused(BranchworkerError):
    """The branch is failing and its backlog is full. Nothing was stored."""

    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Closed(BranchworkerError):
    """The service is shutting down, or the target was removed."""


class NotPublished(BranchworkerError):
    """A flush or a wait ended first. The work is still in the journal."""


class WaitTimeout(NotPublished, TimeoutError):
    """The time given to a flush or a wait ran out."""


class StateError(BranchworkerError):
    """The state directory is in use, full, damaged or from a newer release."""


class Unavailable(StateError):
    """The database cannot be reached. A write may have been stored: repeat it with its key."""


class FolderInUse(StateError):
    """Another process on the same state directory is watching it."""


def cause_of(error: BaseException) -> str:
    """An unexpected error is named by its type, since its text alone may say nothing."""
    return str(error) if isinstance(error, BranchworkerError) else repr(error)
