"""Changes that take several transactions, between which other callers get their turn."""

from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

Steps = Generator[Future[Any], Any, T]
"""It yields each change that it has queued, and gets that one's result or exception back."""


def drive(steps: Steps[T]) -> Future[T]:
    """It holds no thread: each step runs on the one that has ended the step before."""
    ended: Future[T] = Future()
    ended.set_running_or_notify_cancel()

    def resume(last: Future[Any] | None) -> None:
        try:
            while last is None or last.done():
                error = None if last is None else last.exception()
                last = steps.throw(error) if error else steps.send(last and last.result())
        except StopIteration as end:
            ended.set_result(end.value)
        except Exception as error:
            ended.set_exception(error)
        else:
            last.add_done_callback(resume)

    resume(None)
    return ended
