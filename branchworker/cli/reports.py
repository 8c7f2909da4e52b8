"""`branchworker status`, `log` and `diff`, whether or not the publishing process is running."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from branchworker.cli import rendering
from branchworker.cli.locate import locate
from branchworker.cli.options import AsJson, Config, ServiceUrl, StateDir, Targets, Where
from branchworker.events.errors import InvalidInput


def status(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    url: ServiceUrl = None,
    targets: Targets = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Look at the files now, and ask the remote.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what is unpublished or held, and any trouble."""
    _report("status", _source(folder, state_dir, config, url), targets, as_json, fresh=fresh)


def log(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    url: ServiceUrl = None,
    targets: Targets = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, help="How many commits to show.")
    ] = 20,
    as_json: AsJson = False,
) -> None:
    """Show recent commits."""
    _report("log", _source(folder, state_dir, config, url), targets, as_json, limit=limit)


def diff(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    url: ServiceUrl = None,
    targets: Targets = None,
    as_json: AsJson = False,
) -> None:
    """Show the changes that were seen and are not published yet."""
    _report("diff", _source(folder, state_dir, config, url), targets, as_json)


def _source(
    folder: Path | None, state_dir: Path | None, config: Path | None, url: str | None
) -> Path | str:
    if url is None:
        return locate(folder, state_dir, config)
    if folder or state_dir or config:
        raise InvalidInput("give --url, or a folder, --state-dir or --config, but not both")
    return url


def _report(
    name: str, source: Path | str, targets: list[str] | None, as_json: bool, **arguments: Any
) -> None:
    if isinstance(source, Path):
        reports = from_state_dir(source, name, targets, arguments)
    else:
        from branchworker.cli.over_http import fetch_report

        reports = fetch_report(source, name, {"target": targets or [], **arguments})
    if as_json:
        print(json.dumps(reports, indent=2))
    else:
        getattr(rendering, name)(reports)
    raise typer.Exit(any(report["error"] for report in reports))


def from_state_dir(
    state_dir: Path, name: str, targets: list[str] | None, arguments: dict[str, Any]
) -> Any:
    from branchworker.control import NotRunning, ask

    try:
        return ask(state_dir, name, targets=targets or None, **arguments)
    except NotRunning:
        from branchworker.reports.inspector import Inspector
        from branchworker.workers.journal.queries import JournalReader

        inspect = getattr(Inspector(JournalReader(state_dir)), name)
        reports = [asdict(report) for report in inspect(targets or None, **arguments)]
        if arguments.get("fresh"):
            from branchworker.cli.unwatched import add_changes

            add_changes(state_dir, reports)
        return reports
