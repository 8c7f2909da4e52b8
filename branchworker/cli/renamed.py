"""Finds the state of a plain folder that was renamed: its directory is named after the old path."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from branchworker.events.errors import StateError
from branchworker.folders.guard import identity_of, is_unique
from branchworker.locations import has_state, local_history, name_for, state_home
from branchworker.workers.journal.interface import Journal
from branchworker.workers.journal.queries import JournalReader


class Former(NamedTuple):
    folder: Path
    state_dir: Path
    identity: str


def former_self(folder: Path) -> Former | None:
    """The same directory, by its inode and its time of birth, under a name that it has lost."""
    if not folder.is_dir() or not is_unique(identity := identity_of(folder)):
        return None
    for former in _known_folders():
        is_alias = former.folder != folder and _identity_at(former.folder) == identity
        if former.identity == identity and not is_alias and folder not in former.folder.parents:
            return former
    return None


def orphans() -> list[Former]:
    """Local histories whose folders are gone. A move to another disk cannot be recognised."""
    return [
        it
        for it in _known_folders()
        if local_history(it.state_dir).is_dir() and not os.path.lexists(it.folder)
    ]


def adopt(former: Former, folder: Path, state_dir: Path) -> None:
    """The directory moves last, so that after a crash all of this is done again."""
    if JournalReader(former.state_dir).is_in_use():
        raise StateError(
            f"{folder} is still watched under its old name, {former.folder}; stop that first"
        )

    with closing(Journal(former.state_dir)) as journal:
        journal.move_state(
            folder=(os.fsencode(former.folder), os.fsencode(folder)),
            target=(name_for(former.folder), name_for(folder)),
            remote=(str(local_history(former.state_dir)), str(local_history(state_dir))),
        ).result()
    former.state_dir.rename(state_dir)


def _known_folders() -> Iterator[Former]:
    """Of the state directories that the command line chose, each of which has one folder."""
    for state_dir in sorted(state_home().glob("*-" + "[0-9a-f]" * 10)):
        origins = []
        if has_state(state_dir):
            with suppress(StateError), JournalReader(state_dir).snapshot() as snapshot:
                origins = snapshot.plain_folders()
        if len({it.root for it in origins}) == 1:
            folder = Path(os.fsdecode(origins[0].root))
            yield from (Former(folder, state_dir.resolve(), it.identity) for it in origins)


def _identity_at(path: Path) -> str | None:
    with suppress(OSError):
        return None if path.is_symlink() else identity_of(path)
    return None
