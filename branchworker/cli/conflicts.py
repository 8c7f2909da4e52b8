"""`branchworker conflicts` and `resolve`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from branchworker.cli import rendering
from branchworker.cli.locate import locate
from branchworker.cli.options import AsJson, Config, StateDir, Targets, Where
from branchworker.cli.performing import perform
from branchworker.events.errors import InvalidInput
from branchworker.events.text import printable


def conflicts(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
    as_json: AsJson = False,
) -> None:
    """List files that were changed on both sides, and where each version is."""
    from branchworker.control import NotRunning, ask

    state_dir = locate(folder, state_dir, config)
    try:
        found: list[dict[str, Any]] = ask(state_dir, "conflicts", targets=targets)
    except NotRunning:
        from branchworker.reports.inspector import Inspector
        from branchworker.workers.journal.database import JournalReader

        inspector = Inspector(JournalReader(state_dir))
        records = inspector.records(targets or None)
        found = [asdict(it) for record in records for it in inspector.conflicts(record)]
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for conflict in found:
        typer.echo(printable(rendering.conflict(conflict)))
    hint = "Settle one with `branchworker resolve FILE --mine` or `--theirs`"
    typer.echo(hint if found else "No conflicts")


def resolve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file, or one of its copies.")],
    mine: Annotated[bool, typer.Option("--mine", help="Keep your version.")] = False,
    theirs: Annotated[bool, typer.Option("--theirs", help="Keep the other version.")] = False,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
) -> None:
    """Settle a conflict: keep one version, and remove the copy. History keeps the other."""
    if mine == theirs:
        raise InvalidInput("give --mine or --theirs")
    place = file.expanduser().absolute()
    place = place.parent.resolve() / place.name  # the file may be a link
    state_dir = locate(None if state_dir or config else place, state_dir, config)
    arguments = {"targets": targets, "name": str(file), "place": str(place), "mine": mine}
    for line in perform(state_dir, config, "resolve", **arguments):
        typer.echo(printable(line))
