"""Keeps the number of packs small, in a mirror or a clone. No object is ever dropped."""

import os
from collections.abc import Callable
from pathlib import Path

from loguru import logger

from branchworker.admission import AdmissionCancelled, WorkClass
from branchworker.workers.locks import FileLock
from branchworker.workers.repository import Repository

MOST_PACKS = 30  # below gc.autoPackLimit, or our commits would set off a user's full gc
MOST_LOOSE_OBJECTS = 2000


class Repacking:
    """Decides when, and lets one thread of one process at a time do it."""

    def __init__(self) -> None:
        self._left = 0.0  # by the last run, which another would not reduce

    def run(self, repository: Repository, repack: Callable[[], object]) -> Exception | None:
        """Return the failure, which has been logged."""
        objects = repository.common_dir / "objects"
        clutter = _clutter(objects)
        self._left = min(self._left, clutter)
        if clutter <= 1 + self._left:
            return None
        failure = None
        try:
            with FileLock(objects, os.O_RDONLY) as lock:
                if not lock.take(wait=False):
                    return None
                repack()
        except AdmissionCancelled:
            return None
        except Exception as error:
            logger.warning("Could not repack {}: {}", repository.git_dir, error)
            failure = error
        left = _clutter(objects)
        self._left = left if left > 0.5 else 0
        return failure


def names_in(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _clutter(objects: Path) -> float:
    """1 at either limit."""
    packs = sum(name.endswith(".pack") for name in names_in(objects / "pack"))
    loose = len(names_in(objects / "17")) * 256  # Git's own estimate
    return max(packs / MOST_PACKS, loose / MOST_LOOSE_OBJECTS)


def merge_packs(repository: Repository) -> None:
    """For a mirror, which has no refs and lacks blobs, so `git repack` will not do.

    Fetched packs stay apart: their marker is what tells Git that absent blobs are no damage.
    """
    for is_fetched in (True, False):
        packs = set(_packs(repository))
        alike = {pack for pack in packs if pack.with_suffix(".promisor").exists() == is_fetched}
        if len(small := _smallest(alike)) > 1:
            _merge(repository, small, packs - set(small), is_fetched)
    repository.git(["prune-packed", "--quiet"], WorkClass.LIFECYCLE)


def _packs(repository: Repository) -> list[Path]:
    indexes = (repository.git_dir / "objects" / "pack").glob("pack-*.idx")
    # A pack is kept while a fetch or an import is still putting it in place.
    return [it.with_suffix(".pack") for it in indexes if not it.with_suffix(".keep").exists()]


def _smallest(packs: set[Path]) -> list[Path]:
    """Leave each pack that is twice all the smaller ones, so that a byte is rarely rewritten."""
    sized = sorted((pack.stat().st_size, pack) for pack in packs)
    total = sum(size for size, _ in sized)
    while sized and sized[-1][0] >= 2 * (total - sized[-1][0]):
        total -= sized.pop()[0]
    return [pack for _, pack in sized]


def _merge(repository: Repository, packs: list[Path], others: set[Path], is_fetched: bool) -> None:
    prefix = packs[0].with_name("pack")
    # Excluding the others stops the walk for delta hints there. A fetched pack must stay whole.
    excluded = [] if is_fetched else [f"^{pack.name}" for pack in others]
    loose = [] if is_fetched else ["--unpacked"]
    result = repository.git(
        ["pack-objects", "--quiet", "--stdin-packs", "--delta-base-offset", *loose, str(prefix)],
        WorkClass.LIFECYCLE,
        stdin="".join(f"{name}\n" for name in [*(p.name for p in packs), *excluded]).encode(),
        config={"pack.threads": "1", "pack.windowMemory": "32m", "pack.packSizeLimit": "0"},
    )
    merged = prefix.with_name(f"pack-{result.stdout.decode().strip()}.pack")
    if is_fetched:
        merged.with_suffix(".promisor").touch()
    for pack in packs:
        if pack != merged:
            for suffix in (".idx", ".pack", ".rev", ".promisor"):
                pack.with_suffix(suffix).unlink(missing_ok=True)
