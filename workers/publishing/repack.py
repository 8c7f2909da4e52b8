"""Keeps the number of a mirror's packs small. It merges packs, and never drops an object."""

from pathlib import Path

from branchworker.admission import WorkClass
from branchworker.workers.repository import Repository

MOST_PACKS = 32


def needs_repack(repository: Repository) -> bool:
    return len(_packs(repository)) > MOST_PACKS


def repack(repository: Repository) -> None:
    """Fetched packs stay apart: their marker is what tells Git that absent blobs are no damage."""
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
