"""What a branch's mailbox takes."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from branchworker.admission import WorkClass
from branchworker.events.errors import NotPublished
from branchworker.events.outcomes import CloseReason
from branchworker.workers.submissions import Accepted


@dataclass(frozen=True, slots=True)
class Tick:
    """A deadline has come, or something else is worth a look."""


@dataclass(frozen=True, slots=True)
class Stands:
    """What the journal says of the branch now."""

    settled_through: int
    backlog: int
    suspended: bool


@dataclass(frozen=True, slots=True)
class Finished:
    error: Exception | None
    pushed: bool


@dataclass(frozen=True, slots=True)
class Flush:
    """Publish now. With `give_up`, `done` fails as soon as the attempt made for it does."""

    done: Future[None]
    give_up: bool
    reason: CloseReason = CloseReason.FLUSH


@dataclass(frozen=True, slots=True)
class Sync:
    """A clone may have something to exchange. `done` gets the next attempt's result."""

    done: Future[None]
    work: WorkClass
    at_once: bool


@dataclass(frozen=True, slots=True)
class WhenIdle:
    """`done` is set once nothing more happens without a new message or the passing of time."""

    done: Future[None]
    mailbox_only: bool = False  # or as soon as earlier messages are handled


Request = Flush | Sync | WhenIdle
Message = Accepted | Tick | Stands | Finished | Request


class Suspended(NotPublished):
    def __init__(self) -> None:
        super().__init__("it is suspended; resume it first")


class Mail(NamedTuple):
    """Stamped when sent, so that a slow mailbox does not change which edits share a window."""

    at: float
    message: Message


def resolve(done: Future[None], error: Exception | None = None) -> None:
    with suppress(InvalidStateError):  # its owner may have stopped waiting
        if error is None:
            done.set_result(None)
        else:
            done.set_exception(error)
