"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import gc
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from branchworker.cli import doctor, publish, reports, requests, serve
from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.events.text import printable

app = typer.Typer(
    help="Turn file edits into clean, attributed Git history and get it to the remote.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, tokens among them
)
for _command in (
    publish.watch,
    publish.sync,
    serve.serve,
    reports.status,
    reports.log,
    reports.diff,
    requests.save,
    requests.flush,
    requests.refused,
    doctor.doctor,
):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"branchworker {version('branchworker')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # a scan makes many small objects, and almost no cycles
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # any file name, in any locale
    try:
        app(prog_name="branchworker")
    except (BranchworkerError, OSError) as error:
        from branchworker.admission import redact

        print(f"branchworker: {printable(redact(str(error)))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)
