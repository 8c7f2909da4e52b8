"""Tells an accident from a deletion: a root that is gone, replaced or emptied, or an unmount."""

import os
import shlex
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from branchworker.events.paths import parents_of
from branchworker.events.text import counted
from branchworker.folders.baselines import NotNow, View
from branchworker.folders.comparison import Comparison
from branchworker.folders.layout import Layout, within
from branchworker.locations import state_dir_for
from branchworker.system.files import time_of_birth
from branchworker.system.mounts import mounts_inside
from branchworker.workers.journal.baseline import FolderRecord

MASS_DELETION = 10
LOST_FOR_EACH_LEFT = 12  # at which a deletion is of nearly everything
SETTLING = 0.1  # a directory that changed this recently may still be losing files
_ABSENCE_GRACE = 0.5  # an editor that saves by replacement takes a single file away for a moment


class Guard:
    def __init__(self, layout: Layout, state_dir: Path, target: str) -> None:
        self._layout = layout
        self._missing_since: float | None = None
        self._newcomers: set[bytes] = set()
        by_default = state_dir == Path(os.path.realpath(state_dir_for(layout.watched)))
        where = [layout.watched] if by_default else ["--state-dir", state_dir, "--target", target]
        self._command = shlex.join(
            ["branchworker", "flush", "--confirm-deletions", *map(str, where)]
        )

    def identify_root(self, *, confirmed: bool) -> str:
        """The root's identity and then the mount points inside it, as words.

        Raises NotNow while there is no root, unless its loss is confirmed.
        """
        watched = self._layout.watched
        try:
            os.lstat(watched)
            identity = identity_of(watched if os.path.isdir(watched) else self._layout.root)
        except OSError as error:
            if confirmed and isinstance(error, FileNotFoundError):
                return "gone"
            self._missing_since = self._missing_since or time.monotonic()
            raise NotNow(
                f"{watched} is unavailable ({error.strerror}), and publishing resumes when it is"
                f" back. Nothing is deleted unless you confirm with `{self._command}`",
                passing=time.monotonic() < self._missing_since + _ABSENCE_GRACE,
            ) from None
        self._missing_since = None
        return " ".join([identity, *map(quote, mounts_inside(watched))])

    def may_be_incomplete(self, comparison: Comparison, began: float) -> bool:
        """Whether a look that `began` then may have seen only the first part of a deletion."""
        found = comparison.found
        if len(found.gone) <= len(found.suspects.keys() - found.known.keys()):
            return False
        if not comparison.was_full:
            if _is_empty(self._layout.watched):
                return True
            if len(found.gone) < MASS_DELETION:
                return False
        root = os.fsencode(self._layout.root)
        for directory in {b""}.union(*map(parents_of, found.gone)):
            with suppress(OSError):
                if began - SETTLING < os.lstat(root + b"/" + directory).st_mtime < time.time() + 1:
                    return True
        return False

    def is_accident(
        self, comparison: Comparison, lost: Collection[bytes], record: FolderRecord, root: str
    ) -> bool:
        if not lost:
            return False
        if record.holding or self._was_swapped(lost, record.inode or root, root):
            return True
        if len(lost) < MASS_DELETION:
            return False
        found, view = comparison.found, comparison.view
        no_comfort = set(self._newcomers)  # files that remain, yet leave the loss a whole one
        dotted = self._inside(b".")
        if sum(not path.startswith(dotted) for path in lost) >= MASS_DELETION:
            no_comfort |= self._dotfiles(view)
        few = len(lost) // LOST_FOR_EACH_LEFT
        return not view.has_more_than(found.missing + len(no_comfort - found.gone) + few)

    def note_newcomers(self, paths: Collection[bytes]) -> None:
        """Files that come while others are going do not make the loss any less whole."""
        self._newcomers.update(paths)

    def forget_newcomers(self) -> None:
        self._newcomers.clear()

    def explanation(self, held: int) -> str:
        return (
            f"{counted(held, 'file')} vanished from {self._layout.watched} at once, and the"
            f" deletions are held. Put the files back, or confirm with `{self._command}`"
            " (or, if nothing is running, add --confirm-deletions to `sync`)"
        )

    def _was_swapped(self, lost: Collection[bytes], before: str, now: str) -> bool:
        """Whether any of these files was in a root or on a mount that is no longer the same."""
        (old_root, *old_mounts), (root, *mounts) = before.split(" "), now.split(" ")
        changed = [self._inside(unquote_to_bytes(it)) for it in {*old_mounts} ^ {*mounts}]
        return old_root != root or any(within(path, it) for it in changed for path in lost)

    def _dotfiles(self, view: View) -> set[bytes]:
        """The published files that `rm -rf *` spares."""
        files: set[bytes] = set()
        with suppress(OSError):
            names = os.listdir(os.fsencode(self._layout.watched))
            for path in (self._inside(name) for name in names if name.startswith(b".")):
                files.update([path] if view.at(path) else view.below(path))
        return files

    def _inside(self, path: bytes) -> bytes:
        return os.path.join(self._layout.scope, path)


def identity_of(directory: Path) -> str:
    """With the time of birth, since inodes are reused. A device's number may change at boot."""
    return f"{directory.stat().st_ino}:{time_of_birth(directory)}"


def is_unique(identity: str) -> bool:
    """Without a time of birth, it may also be that of a directory made later."""
    return bool(identity.partition(":")[2].strip("0"))


def _is_empty(directory: Path) -> bool:
    with suppress(OSError), os.scandir(directory) as entries:
        return all(entry.name == ".git" for entry in entries)
    return False
