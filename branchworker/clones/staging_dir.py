"""The directory through which pulled files pass, and what is salvaged from it after a crash."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from branchworker.admission import fan_out
from branchworker.clones import swap
from branchworker.clones.swap import NOTHING
from branchworker.workers.commits.tree import Entry

_SHARE = 500


class Staging:
    """Between a swap and its check, the only copy of a user's save can be in here."""

    def __init__(self, directory: Path, root: Path) -> None:
        self.directory = directory
        self.new = directory / "new"
        self._prefix = os.fsencode(directory) + b"/"
        self._root = os.fsencode(root) + b"/"
        self._manifest = directory / "manifest"
        self._planned: dict[bytes, tuple[int, Entry, Entry]] = {}
        self._in_doubt: set[bytes] | None = None  # unknown for what another run has left

    def begin(self) -> None:
        self.clear()
        self.directory.mkdir()
        (self.directory / ".gitignore").write_text("*\n")  # it may have to lie in the work tree

    def plan(self, expected: Mapping[bytes, Entry], known: Mapping[bytes, Entry]) -> None:
        """Note which contents are safe to throw away, before anything is moved.

        `known` are fingerprints of files in `new`. A path that has none there is to be removed.
        """
        self._planned = {
            path: (number, old, known.get(path) or swap.fingerprint(self._new(path)))
            for number, (path, old) in enumerate(expected.items())
        }
        disposable = {os.fsdecode(path): it[1:] for path, it in self._planned.items()}
        draft = self._manifest.with_suffix(".new")
        draft.write_text(json.dumps(disposable))
        draft.rename(self._manifest)
        self._in_doubt = set()

    def replace(self, path: bytes) -> bool:
        number, expected, ours = self._planned[path]
        assert self._in_doubt is not None
        self._in_doubt.add(path)
        if ours == NOTHING:
            done = swap.remove(self._root + path, expected, self._aside(number))
        else:
            done = swap.replace(self._root + path, expected, self._new(path), ours)
        self._in_doubt.remove(path)
        return done

    def clear(self) -> None:
        if not self.directory.exists():
            return
        if self._in_doubt != set() and self._manifest.exists():
            self._salvage()
        left = [*map(self._new, self._planned)]
        self._planned, self._in_doubt = {}, None
        self._manifest.unlink(missing_ok=True)
        # Freeing a file's blocks can mean waiting for the disk, which threads do side by side.
        fan_out(_unlink, (left[start : start + _SHARE] for start in range(0, len(left), _SHARE)))
        shutil.rmtree(self.directory)

    def _salvage(self) -> None:
        for number, (name, disposable) in enumerate(json.loads(self._manifest.read_text()).items()):
            path = os.fsencode(name)
            for left in (self._new(path), swap.aside_of(self._new(path)), self._aside(number)):
                if (found := swap.fingerprint(left)) != NOTHING and list(found) not in disposable:
                    os.makedirs(os.path.dirname(self._root + path), exist_ok=True)
                    swap.put_back(left, self._root + path)

    def _new(self, path: bytes) -> bytes:
        return self._prefix + b"new/" + path

    def _aside(self, number: int) -> bytes:
        return b"%s%d" % (self._prefix, number)


def _unlink(paths: list[bytes]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)
