"""The directory through which pulled files pass, and what is salvaged from it after a crash."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from branchworker.clones import swap


class Replacement(NamedTuple):
    expected: str | None  # the fingerprints of the old file and of the new one
    new: str | None


class Staging:
    """Between a swap and its check, the only copy of a user's save can be in here."""

    def __init__(self, directory: Path, root: Path) -> None:
        self.directory = directory
        self.new = directory / "new"
        self._root = root
        self._manifest = directory / "manifest"

    def begin(self) -> None:
        self.clear()
        self.directory.mkdir()
        (self.directory / ".gitignore").write_text("*\n")  # it may have to lie in the work tree

    def plan(self, expected: Mapping[str, str | None]) -> dict[str, Replacement]:
        """Note which contents are safe to throw away, before anything is moved."""
        planned = {
            path: Replacement(old, swap.fingerprint(self.new / path))
            for path, old in expected.items()
        }
        draft = self._manifest.with_suffix(".new")
        draft.write_text(json.dumps(planned))
        draft.rename(self._manifest)
        return planned

    def replace(self, number: int, path: str, planned: Replacement) -> bool:
        """`number` is the path's position in the plan."""
        new = None if planned.new is None else self.new / path
        return swap.replace(self._root / path, planned.expected, new, self.directory / str(number))

    def clear(self) -> None:
        if not self.directory.exists():
            return
        planned = json.loads(self._manifest.read_text()) if self._manifest.exists() else {}
        for number, (path, disposable) in enumerate(planned.items()):
            for left in (self.new / path, self.directory / str(number)):
                is_ours = left.is_dir() and left.is_relative_to(self.new)
                if not is_ours and swap.fingerprint(left) not in (None, *disposable):
                    os.makedirs((self._root / path).parent, exist_ok=True)
                    swap.put_back(left, self._root / path)
        shutil.rmtree(self.directory)
