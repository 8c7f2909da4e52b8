"""`branchworker pending`, `suspend` and `resume`: what to do with edits that have not gone out."""

from pathlib import Path
from typing import Annotated, Any

import typer

from branchworker.cli import rendering, reports
from branchworker.cli.locate import reach
from branchworker.cli.options import Config, StateDir, Targets, Where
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
    running, targets = reach(folder, state_dir, config, targets)
    if discard and move:
        raise InvalidInput("give --discard or --move, not both")
    if not discard and not move:
        _list(reports.gather("status", running, targets, fresh=False))
        return
    with running.reaching(name := running.one_name(targets)) as client:
        if discard:
            done = client.ask("DELETE", "targets", name, "pending", force=force)
        else:
            done = client.ask("POST", "targets", name, "pending", "move", force=force)
    typer.echo(f"{done['status'].capitalize()} {counted(done['edits'], 'edit')}")


def suspend(
    folder: Where = None, state_dir: StateDir = None, config: Config = None, targets: Targets = None
) -> None:
    """Keep recording edits, and publish none until `resume`."""
    branch = _switch("suspend", folder, state_dir, config, targets)
    typer.echo(printable(f"Suspended {branch}: nothing is published until `branchworker resume`"))


def resume(
    folder: Where = None, state_dir: StateDir = None, config: Config = None, targets: Targets = None
) -> None:
    """Publish again after `suspend`."""
    branch = _switch("resume", folder, state_dir, config, targets)
    typer.echo(printable(f"Resumed {branch}"))


def _switch(
    action: str, folder: Path | None, state_dir: Path | None, config: Path | None, targets: Targets
) -> Any:
    """Return the branch's name."""
    running, targets = reach(folder, state_dir, config, targets)
    with running.reaching(name := running.one_name(targets)) as client:
        client.ask("POST", "targets", name, action)
        return client.ask("GET", "status", target=name)[0]["branch"]


def _list(statuses: list[dict[str, Any]]) -> None:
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
