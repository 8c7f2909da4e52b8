"""`branchworker watch` and `branchworker sync`."""

from typing import Annotated

import typer

from branchworker.cli.options import RemoteUrl, StateDir

_Folder = Annotated[str, typer.Argument(metavar="FOLDER", help="A folder, a clone or one file.")]
_Branch = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The branch to publish to. [default: the remote's default, or main]"
    ),
]
_Prefix = Annotated[
    str, typer.Option(metavar="PREFIX", help="The directory on the branch.", show_default=False)
]
_Author = Annotated[
    str | None,
    typer.Option(
        metavar='"NAME <EMAIL>"', help="Who the commits are by. [default: your Git identity]"
    ),
]
_AuthorFrom = Annotated[
    str | None, typer.Option(metavar="owner", help="Attribute each edit to its file's owner.")
]
_Message = Annotated[
    str,
    typer.Option(
        "--message",
        "-m",
        metavar="TEMPLATE",
        help="The commit message. May use {summary}, {count}, {paths}, {author}, {host}, {date}.",
    ),
]
_Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Leave these files alone, as in .gitignore; repeatable."),
]
_Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GLOB", help="Publish these although they look secret or unfinished; repeatable."
    ),
]
_TrackedOnly = Annotated[
    bool | None,
    typer.Option(
        "--tracked-only/--no-tracked-only",
        help="Publish only files that the branch has, or that you `git add`."
        " [default: on in a clone whose status.showUntrackedFiles is no]",
        show_default=False,
    ),
]
_OnConflict = Annotated[
    str,
    typer.Option(
        metavar="POLICY",
        help="When someone else changed the same file: merge, keep_both, overwrite or refuse.",
    ),
]
_NoVerify = Annotated[
    bool,
    typer.Option("--no-verify", help="Skip a clone's pre-commit, commit-msg and pre-push hooks."),
]
_Window = Annotated[
    str, typer.Option(metavar="TIME", help="Commit once nothing has changed for this long.")
]
_MaxWindow = Annotated[
    str | None, typer.Option(metavar="TIME", help="Commit at least this often. [default: 1m]")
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
    path: _Prefix = "",
    author: _Author = None,
    author_from: _AuthorFrom = None,
    message: _Message = "{summary}",
    exclude: _Exclude = None,
    allow: _Allow = None,
    tracked_only: _TrackedOnly = None,
    window: _Window = "5s",
    max_window: _MaxWindow = None,
    cooldown: _Cooldown = "5s",
    poll: _Poll = "1m",
    on_conflict: _OnConflict = "merge",
    no_verify: _NoVerify = False,
    state_dir: StateDir = None,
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
    path: _Prefix = "",
    author: _Author = None,
    author_from: _AuthorFrom = None,
    message: _Message = "{summary}",
    exclude: _Exclude = None,
    allow: _Allow = None,
    tracked_only: _TrackedOnly = None,
    window: Annotated[str, typer.Option(hidden=True)] = "5s",  # so that watch's options work too
    max_window: Annotated[str | None, typer.Option(hidden=True)] = None,
    cooldown: Annotated[str, typer.Option(hidden=True)] = "5s",
    poll: Annotated[str, typer.Option(hidden=True)] = "1m",
    on_conflict: _OnConflict = "merge",
    no_verify: _NoVerify = False,
    state_dir: StateDir = None,
    confirm_deletions: _Confirm = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go out, and what is held.")
    ] = False,
) -> None:
    """Publish a folder once. Exits 0 only if the remote has all of it.

    A plain folder is one-way: other people's commits do not come down into it. A Git clone is
    kept in sync both ways. Secrets, databases in use and unfinished files are held back and named.
    """
    options = locals()
    from branchworker.cli import folder_run

    raise typer.Exit(folder_run.sync(folder_run.Options(**options)))
