"""What the owner of a folder has asked for. It is noted, for a look while nothing is running."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from branchworker.events.authors import parse_author
from branchworker.events.errors import InvalidInput
from branchworker.folders.ignores import checked_patterns


class FolderOptions(NamedTuple):
    author: str
    exclude: Sequence[str]
    author_from_owner: bool
    allow: Sequence[str]
    tracked_only: bool | None  # None leaves it to a clone's `status.showUntrackedFiles`

    @classmethod
    def checked(
        cls,
        author: str | None,
        exclude: Sequence[str],
        author_from: str | None,
        allow: Sequence[str] = (),
        tracked_only: bool | None = None,
    ) -> "FolderOptions":
        if author_from not in (None, "owner"):
            raise InvalidInput(f"authors can be taken from 'owner', not from {author_from!r}")
        if not isinstance(tracked_only, bool | None):
            raise InvalidInput(f"tracked_only is True, False or None, not {tracked_only!r}")
        return cls(
            parse_author(author),
            checked_patterns(exclude, "exclude"),
            author_from is not None,
            checked_patterns(allow, "allow"),
            tracked_only,
        )

    def note(self, state_dir: Path, folder: int) -> None:
        given = {"exclude": self.exclude, "allow": self.allow, "tracked_only": self.tracked_only}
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
