"""One watchdog Observer for all of a service's folders."""

import logging
import os
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from loguru import logger
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from branchworker.folders.layout import within
from branchworker.folders.walking import bound_watchdog
from branchworker.system.watches import observer_options, reports_closing

# Without a filter our own reads would be events. Watches of one directory must share it.
_FILTER: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileAttribEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirAttribEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]
_WATCHDOG_LOG = logging.getLogger("watchdog")


class Listener(events.FileSystemEventHandler):
    def __init__(
        self, on_event: Callable[[events.FileSystemEvent], None], on_blind: Callable[[], None]
    ) -> None:
        self._on_event = on_event
        self.on_blind = on_blind

    def dispatch(self, event: events.FileSystemEvent) -> None:
        try:
            self._on_event(event)
        except Exception as error:  # it would end the Observer, for every folder
            logger.error("Could not handle a file event: {!r}", error)


class SharedObserver(logging.Handler):
    """Also a log handler, since watchdog only logs it when a new directory gets no watch."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        bound_watchdog()
        self._observer = Observer(**observer_options())
        self._filter = [*_FILTER, events.FileClosedEvent] if reports_closing() else _FILTER
        # It comes with a directory that is moved into a new one, after which `Watch` starts anew.
        warnings.filterwarnings("ignore", "Callback with id", RuntimeWarning, "watchdog")
        self._observer.daemon = True
        self._changing = threading.Lock()
        self._watches: dict[Listener, ObservedWatch] = {}
        self._emitters: dict[Listener, list[threading.Thread]] = {}
        self._observer.start()
        _WATCHDOG_LOG.addHandler(self)

    def add(self, listener: Listener, directory: Path, *, recursive: bool) -> None:
        """Raises OSError when the watches are used up."""
        path: Any = os.fsencode(directory)  # bytes in, bytes out: names need not be UTF-8
        with self._changing:
            watch = self._watches[listener] = self._observer.schedule(
                listener, path, recursive=recursive, event_filter=self._filter
            )
            self._emitters[listener] = [it for it in self._observer.emitters if it.watch == watch]

    def remove(self, listener: Listener) -> None:
        with self._changing, suppress(KeyError):
            watch, _ = self._watches.pop(listener), self._emitters.pop(listener)
            if watch in self._watches.values():
                self._observer.remove_handler_for_watch(listener, watch)
            else:
                self._observer.unschedule(watch)

    def is_live(self, listener: Listener) -> bool:
        """A deleted root ends its watch, and the one made in its place may reuse its inode."""
        return all(it.is_alive() for it in self._emitters.get(listener, ()))

    def stop(self) -> None:
        _WATCHDOG_LOG.removeHandler(self)
        self._observer.stop()
        self._observer.join()

    def emit(self, record: logging.LogRecord) -> None:
        path = record.args[0] if record.args and isinstance(record.args, tuple) else None
        if str(record.msg).startswith("Unable to") and isinstance(path, bytes):
            for listener, watch in list(self._watches.items()):
                if within(path, os.fsencode(watch.path).rstrip(b"/")):
                    listener.on_blind()
