"""Runs a command in the process that owns a state directory, or here if there is none."""

from pathlib import Path
from typing import Any


def perform(state_dir: Path, config: Path | None, command: str, **arguments: Any) -> Any:
    from branchworker.control import Commands, NotRunning, ask

    try:
        return ask(state_dir, command, **arguments)
    except NotRunning:
        from branchworker.service import Service

        options = {}
        if config is not None:  # for its committer
            from branchworker.server.config import load

            options = load(config).service_options
        service = Service(state_dir, resume=False, **options)
        try:
            return getattr(Commands(service), command)(**arguments)
        finally:
            service.close(flush=False)
