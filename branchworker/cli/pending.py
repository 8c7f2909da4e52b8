"""`branchworker pending`, `suspend` and `resume`: what to do with edits that have not gone out."""

from pathlib import Path
from typing import Annotated

import typer

from branchworker.cli import rendering, reports
from branchworker.cli.locate import locate
from branchworker.cli.options import Config, StateDir, Targets, Where
from branchworker.cli.performing import perform
from branchworker.events.errors import InvalidInput
from branchworker.events.text import counted, printable


def pending(
    folder: Where = None,
    discard: Annotated[bool, typer.Option("--discard", help="Drop them.")] = False,
    move: Annotated[
        bool,
        typer.Option(
            "--move", help="Send those for an earlier remote or branch to the present one."
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if a push may have landed, and it cannot be told.")
    ] = False,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
) -> None:
    """List, move or discard edits that are not published yet."""
    state_dir = locate(folder, state_dir, config)
    if discard and move:
        raise InvalidInput("give --discard or --move, not both")
    if discard or move:
        command = "discard_pending" if discard else "move_pending"
        count = perform(state_dir, config, command, targets=targets, force=force)
        typer.echo(f"{'Discarded' if discard else 'Moved'} {counted(count, 'edit')}")
    else:
        _list(state_dir, targets)


def suspend(
    folder: Where = None, state_dir: StateDir = None, config: Config = None, targets: Targets = None
) -> None:
    """Keep recording edits, and publish none until `resume`."""
    state_dir = locate(folder, state_dir, config)
    branch = perform(state_dir, config, "suspend", targets=targets, suspended=True)
    typer.echo(printable(f"Suspended {branch}: nothing is published until `branchworker resume`"))


def resume(
    folder: Where = None, state_dir: StateDir = None, config: Config = None, targets: Targets = None
) -> None:
    """Publish again after `suspend`."""
    state_dir = locate(folder, state_dir, config)
    branch = perform(state_dir, config, "suspend", targets=targets, suspended=False)
    typer.echo(printable(f"Resumed {branch}"))


def _list(state_dir: Path, targets: list[str] | None) -> None:
    statuses = reports.from_state_dir(state_dir, "status", targets, {"fresh": False})
    waiting = [it for it in statuses if it["unpublished_age"] is not None]
    for status in waiting:
        here = status["unpublished_edits"] - sum(it["edits"] for it in status["elsewhere"])
        if here:
            place = f"{status['branch']} of {status['remote']}"
            line = f"{counted(here, 'edit')} for {place}; `branchworker diff` shows them"
            typer.echo(printable(f"{status['target']}: {line}"))
        for old in status["elsewhere"]:
            typer.echo(printable(f"{status['target']}: {rendering.elsewhere(old)}"))
            for path in old["paths"]:
                typer.echo(f"  {printable(path)}")
    if not waiting:
        typer.echo("Nothing is waiting")
