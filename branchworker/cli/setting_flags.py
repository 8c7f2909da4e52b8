"""The options of a target and of its folder, as flags of `watch` and `sync`."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from functools import partial, update_wrapper
from typing import Annotated, Any, get_args

import typer

from branchworker.settings import FolderOptions, Option, TargetOptions

_FLAGS = {"message": ("--message", "-m")}
_HIDDEN = {"sync": ("window", "max_window")}  # accepted, so that watch's options work too


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with a signature that has them in the place of `**settings`."""
    *own, _ = inspect.signature(command).parameters.values()
    added = [
        _parameter(it, hidden=it.name in _HIDDEN.get(command.__name__, ()))
        for it in (*fields(TargetOptions), *fields(FolderOptions))
        if it.name not in ("branch", "parent_branch")  # here, the remote has a say in these
    ]
    extended: Any = update_wrapper(partial(command), command)
    extended.__signature__ = inspect.Signature([*own[:3], *added, *own[3:]])
    return extended  # type: ignore[no-any-return]


def _parameter(setting: Field[Any], *, hidden: bool) -> inspect.Parameter:
    """Values stay text, for the setting's own check to judge."""
    option: Option = setting.metadata[Option]
    kind: Any = bool | None if bool in get_args(setting.type) else str | None
    default, meaning = setting.default, option.meaning
    if default == ():
        kind, default, meaning = list[str] | None, None, f"{meaning} Repeatable."
    elif isinstance(default, float):
        default = f"{default:g}s"
    if option.unset:
        meaning += f" [default: {option.unset}]"
    flags = _FLAGS.get(setting.name, ())
    shown = typer.Option(
        *flags, metavar=option.metavar, help=meaning, hidden=hidden, show_default=bool(default)
    )
    return inspect.Parameter(
        setting.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=default,
        annotation=Annotated[kind, shown],
    )
