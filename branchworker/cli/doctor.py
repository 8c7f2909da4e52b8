"""`branchworker doctor`."""

import json
from dataclasses import asdict

import typer

from branchworker.cli.options import AsJson, Config, RemoteUrl, StateDir, Where
from branchworker.events.text import printable


def doctor(
    folder: Where = None,
    remote: RemoteUrl = None,
    state_dir: StateDir = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Check Git, access and limits, and give remedies."""
    from branchworker.cli.checkup import examine

    checks = list(examine(folder, remote, state_dir, config))
    if as_json:
        print(json.dumps([asdict(check) for check in checks], indent=2))
    else:
        for check in checks:
            mark = typer.style("ok  ", "green") if check.ok else typer.style("FAIL", "red")
            typer.echo(f"{mark} {check.name}: {printable(check.detail)}")
            if check.remedy:
                typer.echo(f"     {printable(check.remedy)}")
    raise typer.Exit(not all(check.ok for check in checks))
