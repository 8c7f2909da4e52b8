"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Where = Annotated[
    Path | None,
    typer.Argument(
        metavar="FOLDER",
        help="A watched folder; by default the one that you are in, or else the default service.",
        show_default=False,
    ),
]
StateDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Where branchworker keeps its records. [default: under ~/.local/state]"
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A service's configuration, instead of a folder."),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target", metavar="NAME", help="For a service: only the one of this name; repeatable."
    ),
]
ServiceUrl = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Ask a service over HTTP, with $BRANCHWORKER_TOKEN."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RemoteUrl = Annotated[
    str | None,
    typer.Option(
        "--remote",
        metavar="URL",
        help="Where to publish. [default: a clone's upstream, or else a history on this machine]",
    ),
]
