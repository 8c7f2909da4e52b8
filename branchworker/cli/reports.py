"""`branchworker status`, `log` and `diff`, whether or not the publishing process is running."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from branchworker.cli import rendering
from branchworker.cli.locate import locate
from branchworker.cli.options import AsJson, Config, StateDir, Targets, Where


def status(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Rescan, and ask the remote.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the open window, unpublished work, the last push and any trouble."""
    _report("status", locate(folder, state_dir, config), targets, as_json, fresh=fresh)


def log(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="Commits per target.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show recent commits."""
    _report("log", locate(folder, state_dir, config), targets, as_json, limit=limit)


def diff(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
    as_json: AsJson = False,
) -> None:
    """Show what has been accepted and is not published yet."""
    _report("diff", locate(folder, state_dir, config), targets, as_json)


def _report(
    name: str, state_dir: Path, targets: list[str] | None, as_json: bool, **arguments: Any
) -> None:
    from branchworker.control import NotRunning, ask

    try:
        reports = ask(state_dir, name, targets=targets or None, **arguments)
    except NotRunning:
        from branchworker.reports.inspector import Inspector
        from branchworker.workers.journal.database import JournalReader

        inspect = getattr(Inspector(JournalReader(state_dir)), name)
        reports = [asdict(report) for report in inspect(targets or None, **arguments)]
    if as_json:
        print(json.dumps(reports, indent=2))
    else:
        getattr(rendering, name)(reports)
    raise typer.Exit(any(report["error"] for report in reports))
