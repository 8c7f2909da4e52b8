"""Keeps a clone's packs and loose objects bounded. The runner turns Git's own upkeep off."""

from contextlib import suppress

from branchworker.admission import WorkClass
from branchworker.clones.clone import Clone
from branchworker.workers.publishing.repack import (
    MOST_LOOSE_OBJECTS,
    MOST_PACKS,
    Repacking,
    names_in,
)

_REPACK = ["repack", "-dlnq", "--geometric=2", "--no-write-bitmap-index"]  # drops no object
# For a partial clone, which older Git cannot repack geometrically.
_GC = [
    *("-c", "gc.autoDetach=false", "-c", f"gc.auto={MOST_LOOSE_OBJECTS}"),
    *("-c", f"gc.autoPackLimit={MOST_PACKS}", "gc", "--auto", "--quiet"),
]


class Upkeep:
    def __init__(self, clone: Clone) -> None:
        self._clone = clone
        self._repacking = Repacking()
        self.sweep()

    def sweep(self) -> None:
        """A fast-import that died leaves a `.keep` file, on which the same import fails again."""
        packs = self._clone.common_dir / "objects" / "pack"
        for keep in (packs / name for name in names_in(packs) if name.endswith(".keep")):
            with suppress(OSError):
                owner = keep.read_bytes()  # a full disk leaves it empty, and before its pack
                if owner == b"fast-import" or not (owner or keep.with_suffix(".idx").exists()):
                    keep.unlink()

    def run(self) -> None:
        self._repacking.run(self._clone, self._repack)

    def _repack(self) -> None:
        """By Git's own commands, which know of the user's bitmaps, alternates and cruft packs."""
        self._clone.git(_GC if self._clone.promisor() else _REPACK, WorkClass.LIFECYCLE)
