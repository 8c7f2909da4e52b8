"""The address of a Pykka actor that holds a thread only while it has messages to handle."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ParamSpec

import pykka
from loguru import logger

from branchworker.workers.clock import SystemClock

Arguments = ParamSpec("Arguments")

REST_AFTER = 2.0


class Mailbox:
    """Makes calls that never block, one at a time and in order. Safe on any thread.

    Calls and their owner's state outlast the actor, so it may stop at any time: to rest, or
    because the host program stops all actors. The next one goes on from there.
    """

    def __init__(self, clock: SystemClock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._calls: deque[Callable[[], object]] = deque()
        self._actor: pykka.ActorRef[_Actor] | None = None
        self._rest_at = 0.0
        self._closed = False

    def tell(
        self, call: Callable[Arguments, object], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> None:
        with self._lock:
            self._calls.append(partial(call, *args, **kwargs))
            if len(self._calls) > 1:  # the actor will come to it
                return
        self._wake()

    def close(self) -> None:
        """From now on the actor rests at once, without the clock. Late calls are still made."""
        self._closed = True
        self.tell(lambda: None)

    def _wake(self) -> None:
        with self._lock:
            try:
                actor = self._actor or _Actor.start(self)
            except RuntimeError:  # no thread can be started, as at the exit of Python 3.12
                assert self._actor is not None
                pykka.ActorRegistry.unregister(self._actor)
            else:
                with suppress(pykka.ActorDeadError):  # it is about to hand over
                    actor.tell(None)
                return
        while self._calls:
            self._make_call()
        self._hand_over()

    def _make_call(self) -> None:
        try:
            self._calls.popleft()()
        except Exception:
            logger.exception("A message could not be handled")

    def _rest_when_idle(self, actor: "pykka.ActorRef[_Actor]") -> None:
        if self._clock.now() < self._rest_at and actor.is_alive():
            self._clock.call_at(self._rest_at, partial(self._rest_when_idle, actor))
        else:
            actor.stop(block=False)

    def _hand_over(self) -> None:
        with self._lock:
            self._actor = None
        if self._calls:
            self._wake()


class _Actor(pykka.ThreadingActor):
    use_daemon_thread = True

    def __init__(self, mailbox: Mailbox) -> None:
        super().__init__()
        self._mailbox = mailbox
        self._is_new = True
        mailbox._actor = self.actor_ref

    def on_receive(self, message: object) -> None:
        mailbox = self._mailbox
        while mailbox._calls:
            mailbox._make_call()
        mailbox._rest_at = mailbox._clock.now() + REST_AFTER
        if mailbox._closed:
            self.stop()
        elif self._is_new:
            self._is_new = False
            mailbox._rest_when_idle(self.actor_ref)

    def on_stop(self) -> None:
        self._mailbox._hand_over()
