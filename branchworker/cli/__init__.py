"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import gc
import sys
from collections.abc import Callable, Sequence
from io import TextIOWrapper
from typing import Annotated, NoReturn

import typer

from branchworker.cli import conflicts, doctor, migrate, pending, publish, reports, requests, serve
from branchworker.cli.examples import examples_of
from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.events.text import printable

_COMMANDS: tuple[Callable[..., None], ...] = (
    publish.watch,
    publish.sync,
    serve.serve,
    reports.status,
    reports.log,
    reports.diff,
    requests.save,
    requests.flush,
    requests.refused,
    conflicts.conflicts,
    conflicts.resolve,
    pending.pending,
    pending.suspend,
    pending.resume,
    doctor.doctor,
    migrate.migrate,
)


def app_for(arguments: Sequence[str]) -> typer.Typer:
    """Only the command that they name gets its options, which are slow to build."""
    app = typer.Typer(
        help="Turn file edits into clean Git history and get it to the remote.\n\n"
        "A plain folder is one-way: its changes go out, and nothing comes down into it."
        " A Git clone is kept in sync both ways.",
        epilog=examples_of(""),
        context_settings={"help_option_names": ["-h", "--help"]},
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they would print local variables, tokens among them
    )
    app.callback(invoke_without_command=True)(_options)
    chosen = next((it for it in arguments if not it.startswith("-")), None)
    for command in _COMMANDS:
        if (name := command.__name__) != chosen:
            app.command(name, help=command.__doc__)(lambda: None)
            continue
        if command in (publish.watch, publish.sync):
            from branchworker.cli.setting_flags import with_settings

            command = with_settings(command)
        app.command(epilog=examples_of(name))(command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"branchworker {version('branchworker')}")
        raise typer.Exit


def _options(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(2)


def main() -> None:
    gc.set_threshold(50_000)  # a scan makes many small objects, and almost no cycles
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # any file name, in any locale
    try:
        sys.exit(app_for(sys.argv[1:])(prog_name="branchworker", standalone_mode=False))
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "branchworker"
        cause = error.format_message()
        stop = "" if cause.endswith((".", "?")) else "."
        _fail(f"{cause}{stop} See `{command} --help`.", error.exit_code)
    except (BranchworkerError, OSError) as error:
        _fail(str(error), 2 if isinstance(error, InvalidInput) else 1)
    finally:
        gc.freeze()  # or Python takes apart every module before it exits


def _fail(cause: str, status: int) -> NoReturn:
    from branchworker.admission import redact

    print(f"branchworker: {printable(redact(cause))}", file=sys.stderr)
    sys.exit(status)
