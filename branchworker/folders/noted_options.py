"""A folder's options are noted, for a look while nothing is running."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from branchworker.settings import FolderOptions


def note_selection(state_dir: Path, folder: int, options: FolderOptions) -> None:
    given = {name: getattr(options, name) for name in ("exclude", "allow", "tracked_only")}
    selection = {name: value for name, value in given.items() if value not in (None, [])}
    if selection != noted_selection(state_dir, folder):
        draft = _note(state_dir, folder).with_suffix(".new")
        draft.write_text(json.dumps(selection))
        draft.rename(_note(state_dir, folder))


def noted_selection(state_dir: Path, folder: int) -> dict[str, Any]:
    """The options of the last run that decide which files go out, as keywords."""
    with suppress(OSError, ValueError):
        return dict(json.loads(_note(state_dir, folder).read_text()))
    return {}


def _note(state_dir: Path, folder: int) -> Path:
    return state_dir / f"folder-{folder}.json"
