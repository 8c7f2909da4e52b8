"""`branchworker save`, `flush` and `refused`: commands that ask a service to do something."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from branchworker.cli.locate import locate
from branchworker.cli.options import AsJson, Config, StateDir, Targets, Where
from branchworker.cli.performing import perform
from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.events.text import listed, printable

_HELD = "if it is about a held file, release that as said above and `save -m` again"
_UNUSED_MESSAGE = {
    "no_window": "any earlier edits were committed when they paused. To write the messages"
    " yourself, start `watch` with a longer pause, such as --window 30m, and `save -m` within it",
    "unchanged": "the edits left the files as the branch has them. Change a file, and"
    " `save -m` again",
}


def save(
    folder: Where = None,
    message: Annotated[
        str | None, typer.Option("--message", "-m", help="The commit message.")
    ] = None,
    author: Annotated[
        str | None, typer.Option(metavar='"NAME <EMAIL>"', help="Whose edits to commit.")
    ] = None,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
    as_json: AsJson = False,
) -> None:
    """Commit a watched folder's latest edits now, with a message."""
    from branchworker.control import NotRunning, ask

    state_dir = locate(folder, state_dir, config)
    try:
        outcome = ask(state_dir, "save", targets=targets, author=author, message=message)
    except NotRunning as error:
        raise BranchworkerError(
            f"{_idle(folder, error)}, so nothing was saved; `branchworker sync FOLDER -m MESSAGE`"
            " commits a folder that is not watched"
        ) from None
    for problem in (problems := outcome.get("problems", ())):
        typer.echo(printable(problem), err=True)
    if message is not None and (why := _UNUSED_MESSAGE.get(outcome["status"])):
        why = f"{_HELD}. Otherwise, {why}" if problems else why
        typer.echo(f"Your message was not used: {why}", err=True)
    _show(outcome, as_json)


def flush(
    folder: Where = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Wait this long, through retries.")
    ] = None,
    confirm_deletions: Annotated[
        bool, typer.Option("--confirm-deletions", help="Publish a mass deletion that is held.")
    ] = False,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
) -> None:
    """Publish a watched folder now, and wait for the remote."""
    from branchworker.control import NotRunning, ask

    state_dir = locate(folder, state_dir, config)
    try:
        problems = ask(
            state_dir,
            "flush",
            targets=targets,
            timeout=timeout,
            confirm_deletions=confirm_deletions,
        )
    except NotRunning as error:
        option = " --confirm-deletions" * confirm_deletions
        raise BranchworkerError(
            f"{_idle(folder, error)}; `branchworker sync{option}` publishes a folder, and"
            " `serve` publishes what a service left"
        ) from None
    for problem in problems:
        typer.echo(printable(problem), err=True)
    typer.echo("Published all but the above" if problems else "Everything is published")
    raise typer.Exit(bool(problems))


def refused(
    folder: Where = None,
    retry: Annotated[int | None, typer.Option(metavar="ID", help="Submit this one again.")] = None,
    discard: Annotated[int | None, typer.Option(metavar="ID", help="Drop this one.")] = None,
    on_conflict: Annotated[
        str | None, typer.Option(metavar="POLICY", help="With --retry: overwrite or keep_both.")
    ] = None,
    state_dir: StateDir = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """List, retry or discard changes that the remote refused."""
    state_dir = locate(folder, state_dir, config)
    if retry is not None and discard is not None:
        raise InvalidInput("give --retry or --discard, not both")
    if retry is not None:
        outcome = perform(state_dir, config, "retry", refused_id=retry, on_conflict=on_conflict)
        _show(outcome, as_json)
    elif discard is not None:
        perform(state_dir, config, "discard", refused_id=discard)
        typer.echo(f"Discarded {discard}")
    else:
        _list_refused(state_dir, as_json)


def _idle(folder: Path | None, error: Exception) -> str:
    return str(error) if folder is None else f"no `watch` is running for {folder}"


def _list_refused(state_dir: Path, as_json: bool) -> None:
    from branchworker.workers.journal.queries import JournalReader

    writes = JournalReader(state_dir).refused_writes()
    if as_json:
        print(json.dumps([asdict(write) for write in writes], indent=2))
        return
    for write in writes:
        typer.echo(printable(f"{write.id}  {write.target}  {listed(write.paths)}: {write.reason}"))
    if not writes:
        typer.echo("Nothing is set aside")


def _show(outcome: dict[str, Any], as_json: bool) -> None:
    lines = {
        "committed": f"Published {(outcome['commit'] or '')[:7]}",
        "unchanged": "Nothing changed",
        "discarded": "Discarded before it was published",
        "no_window": "Nothing to save but what is held"
        if outcome.get("problems")
        else "Nothing to save: there are no uncommitted edits",
        "refused": f"Refused: {outcome['reason']}",
    }
    typer.echo(json.dumps(outcome, indent=2) if as_json else printable(lines[outcome["status"]]))
    raise typer.Exit(outcome["status"] == "refused")
