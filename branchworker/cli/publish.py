"""`branchworker watch` and `branchworker sync`."""

from typing import Annotated, Any

import typer

from branchworker.cli.options import RemoteUrl, StateDir

_Folder = Annotated[str, typer.Argument(metavar="FOLDER", help="A folder, a clone or one file.")]
_Branch = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The branch to publish to. [default: the remote's default, or main]"
    ),
]
_NoVerify = Annotated[
    bool,
    typer.Option("--no-verify", help="Skip a clone's pre-commit, commit-msg and pre-push hooks."),
]
_Cooldown = Annotated[str, typer.Option(metavar="TIME", help="The least time between pushes.")]
_Poll = Annotated[
    str, typer.Option(metavar="TIME", help="How often a clone looks for changes; 0 for never.")
]
_Confirm = Annotated[
    bool, typer.Option("--confirm-deletions", help="Publish a mass deletion that is being held.")
]


def watch(
    folder: _Folder,
    remote: RemoteUrl = None,
    branch: _Branch = None,
    cooldown: _Cooldown = "5s",
    poll: _Poll = "1m",
    no_verify: _NoVerify = False,
    state_dir: StateDir = None,
    **settings: Any,
) -> None:
    """Commit and push a folder's changes as they happen.

    A plain folder is one-way: other people's commits do not come down into it. A Git clone is
    kept in sync both ways. Secrets, databases in use and unfinished files are held back and named.
    """
    options = locals()
    from branchworker.cli import folder_run

    raise typer.Exit(folder_run.watch(folder_run.Options(**options)))


def sync(
    folder: _Folder,
    remote: RemoteUrl = None,
    branch: _Branch = None,
    cooldown: Annotated[str, typer.Option(hidden=True)] = "5s",
    poll: Annotated[str, typer.Option(hidden=True)] = "1m",
    no_verify: _NoVerify = False,
    state_dir: StateDir = None,
    confirm_deletions: _Confirm = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go out, and what is held.")
    ] = False,
    **settings: Any,
) -> None:
    """Publish a folder once. Exits 0 only if the remote has all of it.

    A plain folder is one-way: other people's commits do not come down into it. A Git clone is
    kept in sync both ways. Secrets, databases in use and unfinished files are held back and named.
    """
    options = locals()
    from branchworker.cli import folder_run

    raise typer.Exit(folder_run.sync(folder_run.Options(**options)))
