"""Notes in the Git directory which `skip-worktree` marks are ours, and not the user's.

When the remote adds a file whose name an untracked one has here, the index must get the entry.
Without the mark, the user's next `git commit -a` would take their file in, private or not.
"""

from collections.abc import Collection
from pathlib import Path

from branchworker.clones.lagging_notes import replace_durably

MARK = "skip-worktree"
_NOTE = "branchworker-shielded"


def read(git_dir: Path) -> set[bytes]:
    try:
        return set((git_dir / _NOTE).read_bytes().split(b"\0"))
    except FileNotFoundError:
        return set()


def write(git_dir: Path, paths: Collection[bytes]) -> None:
    if paths:
        replace_durably(git_dir / _NOTE, b"\0".join(sorted(paths)))
    else:
        (git_dir / _NOTE).unlink(missing_ok=True)
