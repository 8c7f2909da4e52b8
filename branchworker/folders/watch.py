"""Keeps one folder under watch, and turns its events into hints."""

import errno
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from watchdog.events import FileSystemEvent

from branchworker.folders.hints import EVERYTHING, Hints
from branchworker.folders.layout import Layout
from branchworker.folders.observer import Listener, SharedObserver
from branchworker.system.mounts import is_on_remote_filesystem, mounts_inside
from branchworker.workers.clock import monotonic


class Watch:
    """Events arrive on the observer's thread, and `tell` passes their hints to the actor."""

    def __init__(
        self,
        layout: Layout,
        observer: SharedObserver,
        hints: Hints,
        tell: Callable[[Callable[[], None]], None],
        note: Callable[[str], None],
    ) -> None:
        self.is_blind = False  # some changes give no event
        self._layout = layout
        self._observer = observer
        self._hints = hints
        self._tell = tell
        self._note = note
        self._listener = Listener(self._on_event, self._out_of_watches)
        self._root = b""
        self._is_suspect = False
        self._observed: tuple[Path, int, int, list[bytes]] | None = None
        self._glimpse: tuple[int, ...] = ()

    def is_calm(self) -> bool:
        """Whether `renew` would change nothing, unless the mounts have. Cheap, on any thread."""
        if self.is_blind or self._is_suspect or self._observed is None:
            return False
        return self._glance() == self._glimpse and self._observer.is_live(self._listener)

    def distrust(self) -> None:
        self._is_suspect = True

    def renew(self) -> bool:
        """Watch again after what may give no event: a root that is replaced, or a mount inside.

        Returns whether events may have been missed.
        """
        self._glimpse = self._glance()
        root = Path(os.path.realpath(self._layout.root))  # a link put in its place gives none
        watched = root / os.fsdecode(self._layout.scope)
        recursive = os.path.isdir(watched)
        directory = watched if recursive or not self._layout.scope else watched.parent
        try:
            info = directory.stat()
            mounts = mounts_inside(directory) if recursive else []
            identity = (directory, info.st_dev, info.st_ino, mounts)
        except OSError:
            identity = None
        is_intact = not self._is_suspect and self._observer.is_live(self._listener)
        if identity == self._observed and is_intact:
            return False
        self._is_suspect = False
        self.drop()
        self._root, self._observed = os.fsencode(root).rstrip(b"/") + b"/", identity
        if identity is not None:
            self._add(directory, recursive)
        return True

    def drop(self) -> None:
        self._observer.remove(self._listener)
        self._observed = None

    def _glance(self) -> tuple[int, ...]:
        try:
            root, watched = os.lstat(self._layout.root), os.stat(self._layout.watched)
        except OSError:
            return ()
        return root.st_dev, root.st_ino, root.st_mode, watched.st_dev, watched.st_ino

    def _add(self, directory: Path, recursive: bool) -> None:
        try:
            self._observer.add(self._listener, directory, recursive=recursive)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EMFILE):
                self._out_of_watches()
            else:
                self._observed = None
        mounts = mounts_inside(directory) if recursive else []
        for place in (directory, *(directory / os.fsdecode(it) for it in mounts)):
            if is_on_remote_filesystem(place):
                self._go_blind(f"{place} is on a network filesystem, so it is also rescanned")

    def _on_event(self, event: FileSystemEvent) -> None:
        kind, hints = event.event_type, self._hints
        if event.is_synthetic and kind == "moved":
            return  # the directory's own event covers it
        if kind == "moved" and not event.dest_path:
            kind = "deleted"
            # If it only went into a directory too new to be watched, watchdog now drops its watch.
            self._is_suspect |= event.is_directory
        elif kind == "moved" and not event.src_path and event.is_directory:
            kind = "created"
        named = (self._relative(os.fsencode(it)) for it in (event.src_path, event.dest_path) if it)
        if not (paths := [path for path in named if path is not None]):
            return
        now = monotonic()
        if len(paths) == 2:
            self._tell(partial(hints.moved, paths[0], paths[1], now))
        elif kind == "deleted":
            self._tell(partial(hints.vanished, paths[0], now))
        elif kind == "created":
            self._tell(partial(hints.created, paths[0], now, is_directory=event.is_directory))
        elif kind in ("modified", "attrib"):
            self._tell(partial(hints.writing, paths[0], now))
        else:
            self._tell(partial(hints.finished, paths[0], now))

    def _relative(self, absolute: bytes) -> bytes | None:
        """The path that an event is about. Git's own files say nothing, except in a nested one."""
        path = (absolute + b"/").removeprefix(self._root)
        path, inside_git, rest = (b"/" + path).partition(b"/.git/")
        path = path.strip(b"/")
        if inside_git and (not path or (rest and not rest.startswith((b"HEAD/", b"refs/")))):
            return None
        if self._layout.covers(path):
            return path
        # Lost events are reported for the directory that is watched, which may hold a single file.
        return EVERYTHING if path == self._layout.scope.rpartition(b"/")[0] else None

    def _out_of_watches(self) -> None:
        self._go_blind(
            "Ran out of inotify watches, so changes are found by rescans, which is slower."
            " To raise the limit: sysctl fs.inotify.max_user_watches=1048576"
        )

    def _go_blind(self, why: str) -> None:
        if not self.is_blind:
            self.is_blind = True
            self._note(why)
