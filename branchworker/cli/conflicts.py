"""`branchworker conflicts` and `resolve`."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from branchworker.cli import rendering
from branchworker.cli.locate import journal_of, locate, narrowed
from branchworker.cli.options import AsJson, Config, StateDir, Targets, Where
from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.events.text import printable, to_text

if TYPE_CHECKING:
    from branchworker.clones.clone import Clone
    from branchworker.resolution import Home

_PATHS = ("path", "copy")


def conflicts(
    folder: Where = None,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
    as_json: AsJson = False,
) -> None:
    """List files that were changed on both sides, and where each version is."""
    source = _locate(folder, state_dir, config)
    if isinstance(source, Path):
        found = _listed(source, config, narrowed(folder, state_dir, targets))
    else:
        from branchworker.reports.conflicts import copies_in
        from branchworker.resolution import Home

        home = Home(source.work_tree, "", is_clone=True)
        found = [(asdict(it), home) for it in copies_in(source)]
    if as_json:
        print(json.dumps([conflict for conflict, _ in found], indent=2))
        return
    for conflict, place in found:
        names = {key: _from_here(place.on_disk(conflict[key])) for key in _PATHS if place}
        typer.echo(printable(rendering.conflict(conflict | names)))
    ways = "--keep FILE_OR_COPY`"
    if any(conflict["mine_is_in"] for conflict, _ in found):
        ways = f"--mine`, `--theirs` or `{ways}"
    typer.echo(f"Settle one with `branchworker resolve FILE {ways}" if found else "No conflicts")


def resolve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file, or one of its copies.")],
    mine: Annotated[bool, typer.Option("--mine", help="Keep your version.")] = False,
    theirs: Annotated[bool, typer.Option("--theirs", help="Keep the other version.")] = False,
    keep: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep what this file or copy holds.")
    ] = None,
    state_dir: StateDir = None,
    config: Config = None,
    targets: Targets = None,
) -> None:
    """Settle a conflict: keep one version, and remove the copy. History keeps the other."""
    if mine + theirs + (keep is not None) != 1:
        raise InvalidInput("give one of --mine, --theirs and --keep")
    side = mine if keep is None else None
    place = file.expanduser().absolute()
    place = place.parent.resolve() / place.name  # the file may be a link
    source = _locate(None if state_dir or config else place, state_dir, config)
    if isinstance(source, Path):
        with suppress(InvalidInput):  # it may be a path on the branch
            targets = narrowed(place.parent, source if config else state_dir, targets, config)
        lines = _resolved(source, config, targets, file, place, mine=side, keep=keep)
    else:
        from branchworker import resolution
        from branchworker.reports.conflicts import copies_in

        name = resolution.Home(source.work_tree, "", is_clone=True).on_branch(place) or str(file)
        choice = resolution.choose(copies_in(source), name, mine=side, keep=keep)
        resolution.apply_in_clone(source, choice)
        lines = [resolution.summary(choice, mine=side), "Commit this, or run `branchworker sync`"]
    for line in lines:
        typer.echo(printable(line))


def _resolved(
    state_dir: Path,
    config: Path | None,
    targets: list[str] | None,
    typed: Path,
    place: Path,
    *,
    mine: bool | None,
    keep: str | None,
) -> list[str]:
    """Return what to tell the user."""
    from branchworker.cli.processes import Processes
    from branchworker.resolution import Choice, home_of, summary

    name = (running := Processes(state_dir, config)).one_name(targets)
    with running.journal.snapshot() as snapshot:
        home = home_of(snapshot, name)
        prefix = next((to_text(it.policy.prefix) for it in snapshot.targets(name)), "")
    path, is_clone = (home.on_branch(place), home.is_clone) if home else (None, False)
    runs = name in running.owners
    with running.reaching(name) as client:
        if is_clone and runs:  # so that history has the version that goes
            with suppress(BranchworkerError):
                client.ask("POST", "flush", target=name)
        body = {"path": (path or str(typed)).removeprefix(prefix), "mine": mine, "keep": keep}
        choice = Choice(**client.ask("POST", "targets", name, "conflicts", "resolve", body=body))
        lines = [summary(choice, mine=mine)]
        if is_clone and not runs:
            return [*lines, "The next `sync` or `watch` publishes this"]
        if not is_clone and path and choice.kept != choice.path:
            lines.append("That is on the branch. The folder is one-way, so its file is unchanged")
        try:
            client.ask("POST", "flush", target=name if runs else None)
        except BranchworkerError as error:
            lines.append(f"It is not published yet: {error}")
        left = client.ask("GET", "targets", name, "conflicts")
    if any(it["copy"] in choice.copies for it in left):
        raise BranchworkerError(f"{choice.path} changed meanwhile; see `branchworker refused`")
    return lines


def _locate(folder: Path | None, state_dir: Path | None, config: Path | None) -> "Path | Clone":
    """A clone that has never been synced may have pulled copies all the same."""
    try:
        return locate(folder, state_dir, config)
    except InvalidInput:
        from branchworker.clones.clone import Clone

        start = (folder or Path()).expanduser().absolute()
        if state_dir or config or not start.parent.is_dir():
            raise
        if (clone := Clone.containing(start)) is None:
            raise
        clone.check_supported()
        return clone


def _listed(
    state_dir: Path, config: Path | None, targets: list[str] | None
) -> "list[tuple[dict[str, Any], Home | None]]":
    from branchworker.cli.processes import Processes
    from branchworker.reports.inspector import Inspector
    from branchworker.resolution import home_of

    inspector, found = Inspector(journal := journal_of(state_dir, config)), []
    running = Processes(state_dir, config)
    for record in inspector.records(targets or None):
        with journal.snapshot() as snapshot:
            home = home_of(snapshot, record.policy.target)
        if running.clients:
            name = record.policy.target
            listing = running.client_for(name).ask("GET", "targets", name, "conflicts")
        else:
            listing = map(asdict, inspector.conflicts(record))
        found += [(it, home) for it in listing]
    return found


def _from_here(file: Path) -> str:
    """So that `resolve` takes it as it is printed."""
    return str(file.relative_to(here) if file.is_relative_to(here := Path.cwd()) else file)
