"""Guesses which file that cannot go out is a vanished one under a new name."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from heapq import nlargest
from itertools import product
from pathlib import Path

from branchworker.events.edits import ABSENT, DELETED, EMPTY, UNSEEN
from branchworker.events.paths import parents_of
from branchworker.folders.file_reader import Reader, Version
from branchworker.workers.journal.pending import PendingWrite

_MOST_NEIGHBOURS = 8


def destination(path: bytes, moves: Mapping[bytes, bytes]) -> bytes:
    """Empty unless it was seen to move, by itself or with a directory."""
    moved = (moves[it] + path[len(it) :] for it in (path, *parents_of(path)) if it in moves)
    return next(moved, b"")


def among(
    candidates: Collection[bytes],
    lost: Mapping[bytes, str],
    moves: Mapping[bytes, bytes],
    reader: Reader,
    *,
    by_name: bool = True,
) -> dict[bytes, bytes]:
    """`lost` has the blob of each vanished file. A candidate is the heir of one at the most."""
    if not candidates or not lost:
        return {}
    reads = map(reader.raw, candidates)
    contents = {it.oid: it.path for it in reads if isinstance(it, Version) and it.oid != EMPTY}
    names = {os.path.basename(path): path for path in candidates if by_name}
    guesses: list[Callable[[bytes], bytes | None]] = [
        lambda path: destination(path, moves),
        lambda path: contents.get(lost[path]),
        lambda path: names.get(os.path.basename(path)),
    ]
    free, found = set(candidates), {}
    for guess, path in product(guesses, sorted(lost)):
        if path not in found and (heir := guess(path)) and heir in free:
            free.remove(heir)
            found[path] = heir
    return found


def nearby(root: Path, lost: Collection[bytes], moves: Mapping[bytes, bytes]) -> set[bytes]:
    """Where these may be now, short of a walk: a rename leaves its result among the newest."""
    top = os.fsencode(root).rstrip(b"/") + b"/"

    @cache
    def newest(directory: bytes) -> list[bytes]:
        with suppress(OSError), os.scandir(top + directory) as entries:
            times = ((it.stat(follow_symlinks=False).st_ctime_ns, it.name) for it in entries)
            return [os.path.join(directory, name) for _, name in nlargest(_MOST_NEIGHBOURS, times)]
        return []

    places: set[bytes] = set()
    for path in lost:
        renamed = min(
            (it for it in parents_of(path) if not os.path.lexists(top + it)), default=path
        )
        places.update(it + path[len(renamed) :] for it in newest(os.path.dirname(renamed)))
        places.add(destination(path, moves))
    # Git will not be asked about what lies beyond a link.
    files = (it for it in places if os.path.isfile(top + it))
    return {it for it in files if not any(os.path.islink(top + step) for step in parents_of(it))}


def former_names(paths: Collection[bytes], writes: Sequence[PendingWrite]) -> set[bytes]:
    """What these writes delete, and seem to have moved to one of `paths`, also in steps."""
    found = set(paths)
    blobs: set[str | None] = set()
    for write in reversed(writes):
        written = [it for it in write.edits if it.path in found and it.mode != DELETED]
        blobs.update(it.oid for it in written if it.oid != EMPTY)
        stems = {_stem(it.path) for it in written if it.base in (ABSENT, UNSEEN)}
        for edit in reversed(write.edits):
            if edit.mode == DELETED and (edit.base in blobs or _stem(edit.path) in stems):
                found.add(edit.path)
    return found.difference(paths)


def _stem(path: bytes) -> bytes:
    return os.path.splitext(os.path.basename(path))[0]
