"""Notes in the Git directory of the files that a pull left behind.

Another run, on another subfolder or state directory, would take such a file for an edit of HEAD's
version, and undo the change that it lacks.
"""

import json
import os
from pathlib import Path

from branchworker.workers.commits.tree import Entry

Laggards = dict[bytes, tuple[Entry, Entry]]
"""The version that each file derives from, and the one that it waits for."""

_PREFIX = "branchworker-lagging-"


def note_file(git_dir: Path, name: str) -> Path:
    return git_dir / f"{_PREFIX}{name}.json"


def write(note: Path, files: Laggards) -> None:
    if not files:
        note.unlink(missing_ok=True)
        return
    named = {os.fsdecode(path): it for path, it in files.items()}
    replace_durably(note, json.dumps(named).encode())


def replace_durably(note: Path, content: bytes) -> None:
    with note.with_suffix(".new").open("wb") as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    os.rename(draft.name, note)


def read(note: Path) -> Laggards:
    try:
        files = json.loads(note.read_text())
    except FileNotFoundError:
        return {}
    return {os.fsencode(path): (Entry(*old), Entry(*new)) for path, (old, new) in files.items()}


def read_all(git_dir: Path) -> list[Laggards]:
    return [read(note) for note in git_dir.glob(f"{_PREFIX}*.json")]
