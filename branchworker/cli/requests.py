"""`branchworker save`, `flush` and `refused`: commands that ask a service to do something."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from branchworker.cli.locate import journal_of, locate, narrowed, reach
from branchworker.cli.options import AsJson, Config, StateDir, Targets, Where
from branchworker.events.durations import seconds
from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.events.text import listed, printable

if TYPE_CHECKING:
    from branchworker.cli.client import Client
    from branchworker.cli.processes import Processes
    from branchworker.events.outcomes import RefusedWrite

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
    running, names = reach(folder, state_dir, config, targets)
    if not running.clients and running.has_distant_replica():
        raise BranchworkerError(
            "no replica runs on this machine, so nothing was saved; run this beside one, or POST to"
            " /api/v1/targets/NAME/save"
        )
    if idle := _idle(folder, running, names, by_name=bool(targets)):
        raise BranchworkerError(
            f"{idle}, so nothing was saved; `branchworker sync FOLDER -m MESSAGE`"
            " commits a folder that is not watched"
        )
    client = running.client_for(name := running.one_name(names))
    body = {"author": author, "message": message}
    receipt = client.ask("POST", "targets", name, "save", body=body)
    problems = client.ask("POST", "flush", target=name)["problems"]
    outcome = _outcome(client, receipt, wait=True) | {"problems": problems}
    for problem in problems:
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
    if timeout is not None:
        seconds(timeout, "timeout")
    running, names = reach(folder, state_dir, config, targets)
    if not running.clients and (running.has_distant_replica() or running.has_program()):
        if confirm_deletions:
            raise BranchworkerError("only the process that watches the folder confirms deletions")
        _tell_flushed(*_flush_from_afar(running, names, timeout))
    if idle := _idle(folder, running, names, by_name=bool(targets)):
        option = " --confirm-deletions" * confirm_deletions
        raise BranchworkerError(
            f"{idle}; `branchworker sync{option}` publishes a folder, and"
            " `serve` publishes what a service left"
        )
    for name in sorted(running.folders) if confirm_deletions else ():
        if not names or name in names:
            running.client_for(name).ask("POST", "targets", name, "deletions", "confirm")
    problems, refusals = list[str](), dict[int, Any]()
    for client, share in running.shares(names).items():
        left = client.ask("POST", "flush", target=share, timeout=timeout)
        problems += left["problems"]
        refusals |= {it["id"]: it for it in left["refused"]}
    _tell_flushed(problems, list(refusals.values()))


def _flush_from_afar(
    running: "Processes", names: list[str], timeout: str | None
) -> tuple[list[str], list[Any]]:
    """Through the journal, which has each branch's holder do it."""
    from branchworker.reports.inspector import Inspector

    statuses = Inspector(running.journal).status(names or None)
    with running.standing_in() as service:
        service.flush_stored([it.target for it in statuses], timeout)
        refusals = [asdict(it) for it in service.refused() if not names or it.target in names]
    unread = [
        f"{it.folder} was not rescanned: only the process that has it can do that"
        for it in statuses
        if it.folder
    ]
    return [*(problem for it in statuses for problem in it.problems), *unread], refusals


def _tell_flushed(problems: list[str], refusals: list[Any]) -> NoReturn:
    problems += [f"Refused: {listed(it['paths'])}: {it['reason']}" for it in refusals]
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
    from branchworker.cli.processes import Processes

    journal = journal_of(locate(folder, state_dir, config), config)
    if retry is not None and discard is not None:
        raise InvalidInput("give --retry or --discard, not both")
    if (number := discard if retry is None else retry) is None:
        names = narrowed(folder, state_dir, None)
        _list([it for it in journal.refused_writes() if not names or it.target in names], as_json)
        return
    name = journal.refused_write(number)[2].target
    with Processes(journal.state_dir, config).reaching(name) as client:
        route = "targets", name, "refused", number
        if retry is None:
            client.ask("DELETE", *route)
            typer.echo(f"Discarded {number}")
            return
        receipt = client.ask("POST", *route, "retry", on_conflict=on_conflict)
        with suppress(BranchworkerError):  # another branch's trouble is not this write's
            client.ask("POST", "flush")
        _show(_outcome(client, receipt, wait=False), as_json)


def _idle(
    folder: Path | None, running: "Processes", names: list[str], *, by_name: bool
) -> str | None:
    if running.clients:
        if not (absent := [it for it in names if it not in running.owners]):
            return None
        if by_name:
            running.clients[0].ask("GET", "status", target=absent)  # which rejects unknown names
            return f"no `watch` or `serve` is running {listed(absent)}"
        if absent != names:
            return None
    if folder is None:
        return f"no `watch` or `serve` is running on {running.state_dir}"
    return f"no `watch` is running for {folder}"


def _outcome(client: "Client", receipt: dict[str, Any], *, wait: bool) -> dict[str, Any]:
    found = client.ask("GET", "receipts", receipt["id"], wait=wait)
    if found["status"] == "pending":
        raise BranchworkerError("it is not published yet; `branchworker status` says why")
    return {key: it for key, it in found.items() if key not in ("id", "target")}


def _list(writes: "list[RefusedWrite]", as_json: bool) -> None:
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
