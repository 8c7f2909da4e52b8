"""`branchworker migrate`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from branchworker.cli.options import StateDir
from branchworker.events.errors import InvalidInput
from branchworker.events.text import counted, printable


def migrate(
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A service's configuration that names the database."),
    ] = None,
    state_dir: StateDir = None,
    database_env: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="With --state-dir: the variable with the database URL."),
    ] = None,
) -> None:
    """Move a stopped service's state into an empty PostgreSQL database."""
    from branchworker.server import stored_targets, tokens
    from branchworker.server.config import load
    from branchworker.workers.journal.postgres import move

    names_token = False
    if config is not None and state_dir is None and database_env is None:
        loaded = load(config)
        state_dir, url = loaded.state_dir, loaded.database
        names_token = bool(loaded.settings.token_env or loaded.settings.token_file)
        if url is None:
            raise InvalidInput(f"{config} names no database; add database_env to it")
    elif config is None and state_dir is not None and database_env is not None:
        state_dir = state_dir.expanduser().resolve()
        if not (url := os.environ.get(database_env, "").strip()):  # the name may be a pasted URL
            raise InvalidInput("--database-env: that variable is empty or not set")
    else:
        raise InvalidInput("give --config, or else --state-dir and --database-env")

    moved = move(state_dir, url, partial(stored_targets.in_file, state_dir))
    if (file := state_dir / stored_targets.FILE_NAME).exists():
        file.rename(moved.old_journal.with_suffix(f".{file.name}"))
    if moved.warning is not None:
        typer.echo(printable(f"Warning: {moved.warning}"), err=True)
    lines = [f"The journal is in {moved.location}, with {counted(moved.unpublished, 'edit')} to go"]
    if moved.old_journal.exists():
        lines.append(f"The old one is {moved.old_journal}; delete it once all is well")
    if not names_token and (token := tokens.admin_file(state_dir)).exists():
        lines.append(
            f"Replicas generate no admin's token. Give each a copy of {token}, and name it in the"
            " configuration with token_file or token_env"
        )
    for line in lines:
        typer.echo(printable(line))
