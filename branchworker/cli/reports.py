"""`branchworker status`, `log` and `diff`, whether or not the publishing process is running."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from branchworker.cli import rendering
from branchworker.cli.locate import folders_in, reach
from branchworker.cli.options import AsJson, Config, ServiceUrl, StateDir, Targets, Where
from branchworker.events.errors import InvalidInput
from branchworker.locations import has_own_journal

if TYPE_CHECKING:
    from branchworker.cli.processes import Processes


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
    _report("status", (folder, state_dir, config), url, targets, as_json, fresh=fresh)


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
    _report("log", (folder, state_dir, config), url, targets, as_json, limit=limit)


def diff(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    url: ServiceUrl = None,
    targets: Targets = None,
    as_json: AsJson = False,
) -> None:
    """Show the changes that were seen and are not published yet."""
    _report("diff", (folder, state_dir, config), url, targets, as_json)


def _report(
    name: str,
    where: tuple[Path | None, Path | None, Path | None],
    url: str | None,
    targets: list[str] | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    if url is None:
        running, names = reach(*where, targets)
        reports = gather(name, running, names, **arguments)
        # A process tells only of its own folders, and a configuration may have dropped one.
        is_readable = where[2] is None and has_own_journal(running.state_dir)
        if running.clients and not names and is_readable:
            told = {it["target"] for it in reports}
            if others := [it for it in folders_in(running.state_dir) if it not in told]:
                reports += gather(name, running, others, **arguments)
    elif any(where):
        raise InvalidInput("give --url, or a folder, --state-dir or --config, but not both")
    else:
        from branchworker.cli.client import Client

        reports = Client(url).ask("GET", name, target=targets, **arguments)
    if as_json:
        print(json.dumps(reports, indent=2))
    else:
        getattr(rendering, name)(reports)
    raise typer.Exit(any(report["error"] for report in reports))


def gather(name: str, running: "Processes", targets: list[str], **arguments: Any) -> Any:
    """With nothing running, the journal is only read: a look must not publish or migrate it."""
    if running.clients:
        reports = [
            report
            for client, names in running.shares(targets).items()
            for report in client.ask("GET", name, target=names, **arguments)
            if running.client_for(report["target"]) is client
        ]
    else:
        from branchworker.reports.inspector import Inspector

        inspect = getattr(Inspector(running.journal), name)
        reports = [asdict(report) for report in inspect(targets or None, **arguments)]
    unwatched = [it for it in reports if it["target"] not in running.owners]
    # A rehearsal runs on a copy of the journal's file.
    if arguments.get("fresh") and unwatched and has_own_journal(running.state_dir):
        from branchworker.cli.unwatched import add_changes

        add_changes(running.state_dir, unwatched)
    return reports
