"""The one policy for doing Git work on many repositories, and the threads that do it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

from branchworker.admission.actor import capacity

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class Threads:
    """Starts calls in order, on threads that last only while there is work.

    A ThreadPoolExecutor takes no work once the main thread has ended, which is when a flush at
    exit needs it.
    """

    def __init__(self, most: int, name: str) -> None:
        self._most = most
        self._name = name
        self._changed = threading.Condition()
        self._calls: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._running: set[threading.Thread] = set()
        self._aside: set[threading.Thread] = set()
        self._closed = False

    def submit(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        """Raises RuntimeError after `close`."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        with self._changed:
            if self._closed:
                raise RuntimeError(f"{self._name} is closed")
            self._add_thread()
            self._calls.append((future, partial(function, *args, **kwargs)))
        return future

    def set_aside(self, thread: threading.Thread) -> None:
        """One of these threads does not count until the call that it is making has ended."""
        with self._changed:
            if thread in self._running:
                self._aside.add(thread)
                if self._calls:
                    self._add_thread()

    def close(self) -> None:
        """Wait for what has been submitted."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._running)

    def _add_thread(self) -> None:
        if len(self._running) - len(self._aside) < self._most:
            thread = threading.Thread(target=self._run, name=self._name, daemon=True)
            thread.start()
            self._running.add(thread)

    def _run(self) -> None:
        thread = threading.current_thread()
        while True:
            with self._changed:
                self._aside.discard(thread)
                if not self._calls or len(self._running) - len(self._aside) > self._most:
                    self._running.remove(thread)
                    self._changed.notify_all()
                    return
                future, call = self._calls.popleft()
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)


def fan_out(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result | Exception]:
    """Call `function` on each item, on as many threads as Git has slots.

    Results come in input order. An item that fails gives its exception and stops no other.
    """

    def attempt(item: Item) -> Result | Exception:
        try:
            return function(item)
        except Exception as error:
            return error

    pending = list(items)
    if len(pending) <= 1:
        return [attempt(item) for item in pending]
    threads = Threads(capacity(), "git-fan-out")
    return [future.result() for future in [threads.submit(attempt, item) for item in pending]]
