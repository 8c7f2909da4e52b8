"""Where Git's merge puts the other side's version of a file, when one side has renamed things.

The other side's files are stood in for by markers, which are then looked for in the result. So
the rules for similar files and for directories are Git's own.
"""

from collections import Counter
from collections.abc import Callable, Collection

from branchworker.admission import WorkClass
from branchworker.events.edits import EMPTY, FILE, SUBMODULE
from branchworker.events.paths import directories_of, parents_of
from branchworker.workers.commits.blobs import Blobs, Later
from branchworker.workers.commits.tree import Entry
from branchworker.workers.merging import trial
from branchworker.workers.merging.trial import Files

_MOST_CANDIDATES = 7000  # Git's own default for merge.renameLimit
_KEEP = b"/\x01keep"


class Renames:
    def __init__(self, blobs: Blobs, work: WorkClass) -> None:
        self._blobs = blobs
        self._work = work
        self._results: dict[object, dict[bytes, bytes]] = {}

    def destinations(
        self,
        deleted: Files,
        added: Files,
        has_directory: Callable[[bytes], bool],
        paths: Collection[bytes],
    ) -> dict[bytes, bytes]:
        """Of the other side's changed or new `paths`, those that go elsewhere. Raises Later.

        The first three arguments describe the side that may have renamed.
        """
        directories = directories_of(deleted)
        kept = set(filter(has_directory, directories))
        emptied = directories_of(it for it in paths if it not in deleted)
        emptied &= directories - kept
        sources = {it for it in deleted if it in paths or not emptied.isdisjoint(parents_of(it))}
        old, new = self._candidates(deleted, added, sources)
        if not sources or not new:
            return {}
        key = (frozenset(old.items()), frozenset(new.items()), frozenset(paths), frozenset(kept))
        if key not in self._results:
            if [it for it in (*old.values(), *new.values()) if not self._blobs.require(it.oid)]:
                raise Later
            keep = Entry(FILE, self._blobs.add(b""))
            alive = {directory + _KEEP: keep for directory in kept}
            self._results[key] = self._probe(old | alive, new | alive, paths)
        return self._results[key]

    def _candidates(
        self, deleted: Files, added: Files, sources: set[bytes]
    ) -> tuple[dict[bytes, Entry], dict[bytes, Entry]]:
        """What Git would compare. A blob that merely moved has a stand-in, and is never fetched."""
        before, after = (Counter(it.oid for it in side.values()) for side in (deleted, added))
        moved = {oid for oid, count in before.items() if after[oid] == count and oid != EMPTY}
        compares = any(deleted[path].oid not in moved for path in sources)
        compares &= len(added) - len(moved) <= _MOST_CANDIDATES
        old = {path: it for path, it in deleted.items() if path in sources or it.oid in after}
        new = {path: it for path, it in added.items() if compares or it.oid in before}

        def shown(files: Files) -> dict[bytes, Entry]:
            return {
                path: Entry(mode, self._blobs.add(oid.encode()) if oid in moved else oid)
                for path, (mode, oid) in files.items()
                if mode != SUBMODULE
            }

        return shown(old), shown(new)

    def _probe(self, base: Files, renamer: Files, paths: Collection[bytes]) -> dict[bytes, bytes]:
        # A NUL makes it binary, so that in a conflict it stands whole.
        markers = {self._blobs.add(b"\0marker of " + path): path for path in paths}
        marked = {
            path: Entry(base[path].mode if path in base else FILE, oid)
            for oid, path in markers.items()
        }
        with trial.merged(base, {**base, **marked}, renamer, self._blobs, self._work) as result:
            files = result.tree.files_below(b"")
            found = {markers[it.oid]: place for place, it in files if it.oid in markers}
        # Git also moves a file aside, under a new name, to make room for a directory.
        return {
            path: place
            for path, place in found.items()
            if place != path and (place in renamer if path in base else _name(place) == _name(path))
        }


def _name(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]
