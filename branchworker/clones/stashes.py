"""Stashes of files that lacked a pulled change.

Git records the undoing of that change as part of such a stash. So what comes back from it derives
from the version before the pull, and not from HEAD's.
"""

import json
import os
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import pygit2

from branchworker.clones.clone import OUR_MOVE, Clone, Move
from branchworker.clones.lagging_notes import replace_durably
from branchworker.clones.swap import NOTHING
from branchworker.events.edits import ABSENT, blob_id
from branchworker.folders.descriptors import excerpt
from branchworker.workers.commits.tree import Tree, differences
from branchworker.workers.repository import commit_at

_LONGEST_TIDYING = 10  # seconds from a commit of ours until the index has it
_MOST_UNTIDY_MOVES = 2


class Stashed(NamedTuple):
    """Three blobs of one file."""

    origin: str  # which it derived from
    pulled: str  # which HEAD had
    content: str
    is_back: bool = False  # from then on, only another apply counts
    merge_seen: str = ""  # the stamp of Git's last merge, when we last looked


class Stashes:
    """Needs the local branch's exclusive hold. What it has noted outlasts a crash."""

    def __init__(self, clone: Clone, ref: str, note: Path) -> None:
        self._clone = clone
        self._ref = ref
        self._note = note
        self._former: deque[tuple[str | None, Mapping[bytes, str]]] = deque(maxlen=4)
        self._known: dict[str, dict[bytes, Stashed]] = {
            stash: {os.fsencode(path): Stashed(*it) for path, it in files.items()}
            for stash, files in (json.loads(note.read_text()) if note.exists() else {}).items()
        }

    def before_move(self, head: str | None, lagging: Mapping[bytes, str]) -> None:
        """A stash that is under way as we move the branch is made on the old head."""
        self._former.append((head, lagging))

    def note_new(self, head: str | None, lagging: Callable[[], Mapping[bytes, str]]) -> bool:
        """Whether there are any. Call it before anything changes what `lagging` returns."""
        if new := self._listed() - self._known.keys():
            origins = lagging()
            with self._clone.objects() as objects:
                found = {stash: self._taken_by(objects, stash, head, origins) for stash in new}
            self._save(self._known | found)
        return bool(new)

    def hand_back(
        self,
        head: str | None,
        resolved: Collection[bytes],
        to: Callable[[dict[bytes, str]], None],
        *,
        look: bool,
    ) -> None:
        """Give `to` the origin of each file that a pop or an apply has put back, once for each.

        Without `look`, only the stashes that are gone are considered.
        """
        listed = self._listed() if self._known else set()
        if not (self._known.keys() - listed or (look and any(self._known.values()))):
            return
        origins = {}
        known = {stash: dict(files) for stash, files in self._known.items()}
        with self._clone.objects() as objects:
            tree, (stamp, merged) = Tree(objects, head), self._last_merge(objects, head)
            for stash, files in known.items():
                for path, it in files.items() if look or stash not in listed else ():
                    now, committed = on_disk(self._clone, path), _content_at(objects, tree, path)
                    result = _content_at(objects, merged, path) if merged else committed
                    is_back = stamp != it.merge_seen and result != committed
                    is_back = is_back and _has_all_of(objects, it, result)
                    if not is_back and not it.is_back:
                        # They may have edited it since, or have taken only part of a conflict.
                        in_part = stash not in listed or path in resolved
                        is_back = _has_all_of(objects, it, now) or (
                            in_part and _has_own_change(objects, it, committed, now)
                        )
                    is_back = is_back and now != committed
                    if is_back and lacks_change(objects, it.origin, it.pulled, now):
                        origins[path] = it.origin
                    files[path] = it._replace(is_back=it.is_back or is_back, merge_seen=stamp)
        if origins:
            to(origins)
        if (known := {stash: it for stash, it in known.items() if stash in listed}) != self._known:
            self._save(known)

    def _last_merge(self, objects: pygit2.Repository, head: str | None) -> tuple[str, Tree | None]:
        """Its stamp, and its result unless that was committed, as a revert's is.

        An apply leaves this record, which tells it from an edit that has the same effect.
        """
        record = self._clone.git_dir / "AUTO_MERGE"
        try:
            stamp, tree = str(record.stat().st_ctime_ns), record.read_text().strip()
        except FileNotFoundError:
            return "", None
        moves = takewhile(lambda it: it.new != head, reversed(self._clone.recent_moves(self._ref)))
        committed = {str(commit_at(objects, it.new).tree_id) for it in moves if it.new in objects}
        is_open = tree and tree in objects and tree not in committed
        return stamp, Tree(objects, tree) if is_open else None

    def _taken_by(
        self, objects: pygit2.Repository, stash: str, head: str | None, lagging: Mapping[bytes, str]
    ) -> dict[bytes, Stashed]:
        if stash not in objects or len((commit := commit_at(objects, stash)).parent_ids) < 2:
            return {}
        parent = str(commit.parent_ids[0])
        if parent not in {head, *self._clone.recent_tips(self._ref)}:
            return {}  # it was made on another branch
        on, stashed, now = Tree(objects, parent), Tree(objects, stash), Tree(objects, head)
        origins = dict(self._former).get(parent) if parent != head else None
        if origins is None:  # a version that we committed after the stash's parent is no origin
            origins = {
                path: oid
                for path, oid in lagging.items()
                if on.file(path) == now.file(path) or oid != (stashed.file(path) or NOTHING).oid
            }
        stale = _stale_entries(objects, commit, self._clone.recent_moves(self._ref))
        untouched = {p: it for p, it in stale.items() if it == (stashed.file(p) or NOTHING).oid}
        origins = {**origins, **untouched}
        files = {
            path: Stashed(
                origin, (on.file(path) or NOTHING).oid, (stashed.file(path) or NOTHING).oid
            )
            for path, origin in origins.items()
        }
        return {path: it for path, it in files.items() if it.pulled not in (it.origin, it.content)}

    def _listed(self) -> set[str]:
        return {move.new for move in self._clone.recent_moves("refs/stash", far=True)}

    def _save(self, known: dict[str, dict[bytes, Stashed]]) -> None:
        named = {
            stash: {os.fsdecode(path): it for path, it in files.items()}
            for stash, files in known.items()
        }
        replace_durably(self._note, json.dumps(named).encode())
        self._known = known


def autostashed(
    clone: Clone, old: str | None, new: str | None, lagging: Mapping[bytes, str]
) -> dict[bytes, str]:
    """Those that still lag after the user's move, as they do if it came between stash and pop."""
    found = {}
    with clone.objects() as objects:
        before, after = Tree(objects, old), Tree(objects, new)
        for path, origin in lagging.items():
            pulled, wanted = (before.file(path) or NOTHING).oid, (after.file(path) or NOTHING).oid
            if lacks_change(objects, origin, pulled, on_disk(clone, path)) and not lacks_change(
                objects, origin, pulled, _content(objects, wanted)
            ):
                found[path] = origin
    return found


def lacks_change(objects: pygit2.Repository, old: str, new: str, content: bytes | None) -> bool:
    """Whether it is short of a line that the change added, or has one that it removed."""
    if _oid_of(content) in (old, new):
        return _oid_of(content) != new
    before, after = _lines(_content(objects, old)), _lines(_content(objects, new))
    now = _lines(content)
    return bool((after - before) & (after - now) or (before - after) & (now - after))


def on_disk(clone: Clone, path: bytes) -> bytes | None:
    file = clone.work_tree / os.fsdecode(path)
    if os.path.islink(file):
        return os.fsencode(os.readlink(file))
    return excerpt(file, file.stat().st_size) if os.path.isfile(file) else None


def _stale_entries(
    objects: pygit2.Repository, stash: pygit2.Commit, moves: list[Move]
) -> dict[bytes, str]:
    """What the index still had from before our last commits. A stash takes all of the index."""
    parent, index = map(str, stash.parent_ids[:2])
    if stash.commit_time - commit_at(objects, parent).commit_time > _LONGEST_TIDYING:
        return {}
    earlier, tip = [], parent
    for move in reversed(moves):
        if move.new == tip and move.why.startswith(OUR_MOVE) and move.old in objects:
            earlier.append(Tree(objects, tip := move.old))
    return {
        path: (staged or NOTHING).oid
        for path, _, staged in differences(objects, parent, index)
        if any(tree.file(path) == staged for tree in earlier[:_MOST_UNTIDY_MOVES])
    }


def _has_all_of(objects: pygit2.Repository, stashed: Stashed, content: bytes | None) -> bool:
    before, after = (_lines(_content(objects, it)) for it in (stashed.pulled, stashed.content))
    now = _lines(content)
    added, removed = after - before, before - after
    return added <= now - before and removed <= before - now


def _has_own_change(
    objects: pygit2.Repository, stashed: Stashed, committed: bytes | None, content: bytes | None
) -> bool:
    """Whether it differs from HEAD's version by any line that the user had changed."""
    before, after = (_lines(_content(objects, it)) for it in (stashed.origin, stashed.content))
    old, now = _lines(committed), _lines(content)
    return bool((after - before) & (now - old) or (before - after) & (old - now))


def _content_at(objects: pygit2.Repository, tree: Tree, path: bytes) -> bytes | None:
    return _content(objects, (tree.file(path) or NOTHING).oid)


def _content(objects: pygit2.Repository, oid: str) -> bytes | None:
    return objects[oid].read_raw() if oid != ABSENT and oid in objects else None


def _oid_of(content: bytes | None) -> str:
    return ABSENT if content is None else blob_id(content)


def _lines(content: bytes | None) -> Counter[bytes]:
    return Counter((content or b"").splitlines())
