"""`branchworker serve`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from branchworker.cli.options import StateDir


def serve(
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Its settings, in TOML. [default: a trial, in a local repository]"
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Check the configuration, and start nothing.")
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where to listen. [default: 127.0.0.1:8417]"),
    ] = None,
    state_dir: StateDir = None,
    log_format: Annotated[
        Literal["text", "json"], typer.Option(help="The format of the log.")
    ] = "text",
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Also log each window and fetch.")
    ] = False,
) -> None:
    """Publish for many tenants over HTTP, with a status page."""
    from branchworker.cli import service_run

    chosen = service_run.configuration(config, listen, state_dir)
    if check:
        service_run.check(chosen)
    else:
        raise typer.Exit(service_run.serve(chosen, as_json=log_format == "json", verbose=verbose))
