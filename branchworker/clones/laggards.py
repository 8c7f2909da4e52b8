"""Notes in the Git directory of the files that a pull left behind.

Another run, on another subfolder or state directory, would take such a file for an edit of HEAD's
version, and undo the change that it lacks.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from branchworker.workers.commits.tree import Entry

Laggards = dict[bytes, tuple[Entry, Entry]]
"""The version that each file derives from, and the one that it waits for."""

_PREFIX = "branchworker-lagging-"


def write(git_dir: Path, name: str, files: Mapping[bytes, tuple[Entry, Entry]]) -> None:
    note = git_dir / f"{_PREFIX}{name}.json"
    if files:
        draft = note.with_suffix(".new")
        draft.write_text(json.dumps({os.fsdecode(path): it for path, it in files.items()}))
        draft.rename(note)
    else:
        note.unlink(missing_ok=True)


def read_all(git_dir: Path) -> list[Laggards]:
    notes = []
    for note in git_dir.glob(f"{_PREFIX}*.json"):
        with suppress(FileNotFoundError, ValueError):  # gone, or emptied by a power cut
            files = json.loads(note.read_text()).items()
            notes.append({os.fsencode(p): (Entry(*old), Entry(*new)) for p, (old, new) in files})
    return notes
