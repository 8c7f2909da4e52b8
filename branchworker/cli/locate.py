"""Finds the state directory that a command is about."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from branchworker.events.errors import InvalidInput
from branchworker.locations import default_service_dir, has_state, is_replica, state_dir_for

if TYPE_CHECKING:
    from branchworker.cli.processes import Processes
    from branchworker.workers.journal.queries import JournalReader


def locate(folder: Path | None, state_dir: Path | None, config: Path | None) -> Path:
    if config is not None:
        if folder is not None or state_dir is not None:
            raise InvalidInput("give --config, or a folder or --state-dir, but not both")
        from branchworker.server.config import load

        state_dir = (loaded := load(config)).state_dir
        if loaded.settings.database or loaded.settings.database_env:
            from branchworker.workers.journal.sqlite.file import JournalFile

            JournalFile(state_dir).check_is_absent()
            return state_dir  # which is only a cache, and need not be on this machine yet
    if state_dir is not None:
        state_dir = state_dir.expanduser().resolve()
        if not has_state(state_dir):
            raise InvalidInput(f"{state_dir} holds no branchworker state")
        return state_dir
    start = (folder or Path()).expanduser().resolve()
    candidates = [state_dir_for(path) for path in (start, *start.parents)]
    for candidate in candidates if folder else [*candidates, default_service_dir()]:
        if has_state(candidate):
            return candidate
    from branchworker.cli.renamed import former_self

    if former := next(filter(None, map(former_self, (start, *start.parents))), None):
        raise InvalidInput(
            f"this folder was {former.folder}; `watch` or `sync` it under its new name to continue"
            f" its history, which is in {former.state_dir}"
        )
    raise InvalidInput(
        f"{start} has never been watched or synced; give a folder, --state-dir or --config"
    )


def journal_of(state_dir: Path, config: Path | None) -> "JournalReader":
    from branchworker.workers.journal.queries import JournalReader

    if config is not None:
        from branchworker.server.config import load

        return JournalReader(state_dir, load(config).database)
    if is_replica(state_dir):
        raise InvalidInput(
            f"the journal of {state_dir} is in PostgreSQL; give --config, with a file that has its"
            " state_dir and database_env"
        )
    return JournalReader(state_dir)


def narrowed(
    folder: Path | None,
    state_dir: Path | None,
    targets: list[str] | None,
    config: Path | None = None,
) -> list[str]:
    """Folders may share a --state-dir. Then the one that is named stands for its target."""
    if targets or folder is None or state_dir is None:
        return targets or []
    start, found = (
        folder.expanduser().resolve(),
        folders_in(state_dir.expanduser().resolve(), config),
    )
    for path in (start, *start.parents):
        if names := [name for name, root in found.items() if root == path]:
            return names
    if len(set(found.values())) > 1:
        raise InvalidInput(f"{start} has never been watched or synced with that --state-dir")
    return []


def folders_in(state_dir: Path, config: Path | None = None) -> dict[str, Path]:
    """By the name of its target."""
    with journal_of(state_dir, config).snapshot() as snapshot:
        return {
            it.policy.target: Path(os.fsdecode(snapshot.folder(it.folder).root))
            for it in snapshot.targets()
            if it.folder is not None
        }


def reach(
    folder: Path | None, state_dir: Path | None, config: Path | None, targets: list[str] | None
) -> "tuple[Processes, list[str]]":
    """With the targets that the command is about; none stands for all."""
    from branchworker.cli.processes import Processes

    running = Processes(locate(folder, state_dir, config), config)
    return running, narrowed(folder, state_dir, targets)
