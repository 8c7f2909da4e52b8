"""Keeps a clone's packs and loose objects bounded. The runner turns Git's own upkeep off."""

import os
from contextlib import suppress
from pathlib import Path

from loguru import logger

from branchworker.admission import AdmissionCancelled, WorkClass
from branchworker.clones.clone import Clone
from branchworker.events.errors import BranchworkerError

MOST_PACKS = 30  # below gc.autoPackLimit, or our commits would set off the user's full gc
_MOST_LOOSE_OBJECTS = 2000
_REPACK = ["repack", "-dlnq", "--geometric=2", "--no-write-bitmap-index"]  # drops no object
# For a partial clone, which older Git cannot repack geometrically.
_GC = [
    *("-c", "gc.autoDetach=false", "-c", f"gc.auto={_MOST_LOOSE_OBJECTS}"),
    *("-c", f"gc.autoPackLimit={MOST_PACKS}", "gc", "--auto", "--quiet"),
]


class Upkeep:
    def __init__(self, clone: Clone) -> None:
        self._clone = clone
        self._left = 0.0  # by the last run, which another would not reduce
        self.sweep()

    def sweep(self) -> None:
        """A fast-import that died leaves a `.keep` file, on which the same import fails again."""
        packs = self._clone.common_dir / "objects" / "pack"
        for keep in (packs / name for name in _names(packs) if name.endswith(".keep")):
            with suppress(OSError):
                owner = keep.read_bytes()  # a full disk leaves it empty, and before its pack
                if owner == b"fast-import" or not (owner or keep.with_suffix(".idx").exists()):
                    keep.unlink()

    def run(self) -> None:
        clutter = self._clutter()
        self._left = min(self._left, clutter)
        if clutter <= 1 + self._left:
            return
        clone = self._clone
        try:
            clone.git(_GC if clone.promisor() else _REPACK, WorkClass.LIFECYCLE)
        except AdmissionCancelled:
            return
        except BranchworkerError as error:
            logger.warning("Could not repack {}: {}", clone.git_dir, error)
        left = self._clutter()
        self._left = left if left > 0.5 else 0

    def _clutter(self) -> float:
        """1 at either limit."""
        objects = self._clone.common_dir / "objects"
        packs = sum(name.endswith(".pack") for name in _names(objects / "pack"))
        loose = len(_names(objects / "17")) * 256  # Git's own estimate
        return max(packs / MOST_PACKS, loose / _MOST_LOOSE_OBJECTS)


def _names(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
