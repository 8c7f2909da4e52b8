"""Finds the state directory that a command is about."""

from pathlib import Path

from branchworker.events.errors import InvalidInput
from branchworker.locations import default_service_dir, has_state, state_dir_for


def locate(folder: Path | None, state_dir: Path | None, config: Path | None) -> Path:
    if config is not None:
        if folder is not None or state_dir is not None:
            raise InvalidInput("give --config, or a folder or --state-dir, but not both")
        from branchworker.server.config import state_dir_of

        state_dir = state_dir_of(config)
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
