"""Each option of a target and of its folder: its type, default, check and meaning.

Python, the configuration file, the HTTP API and the command line all take theirs from here.
`watch --help` imports this module, so it imports little.
"""

# `_option` makes a field.
# ruff: noqa: RUF009

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import partial
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, get_args

from branchworker.events.authors import parse_author
from branchworker.events.durations import Duration, seconds
from branchworker.events.errors import InvalidInput
from branchworker.events.messages import DEFAULT_TEMPLATE, check_template
from branchworker.events.outcomes import OnConflict
from branchworker.events.paths import parse_branch, parse_prefix

DEFAULT_MAX_WINDOW = 60.0

T = TypeVar("T")


class Option(NamedTuple):
    check: Callable[[Any], object]  # raises InvalidInput; not asked about a default of None
    meaning: str
    metavar: str | None = None
    unset: str | None = None  # what a default of None stands for


def _option(
    default: T,
    check: Callable[[Any], object],
    meaning: str,
    metavar: str | None = None,
    unset: str | None = None,
) -> T:
    return field(default=default, metadata={Option: Option(check, meaning, metavar, unset)})


def check_on_conflict(policy: OnConflict) -> OnConflict:
    if policy not in get_args(OnConflict):
        raise InvalidInput(f"on_conflict is merge, keep_both, overwrite or refuse, not {policy!r}")
    return policy


def _check_author_from(source: object) -> object:
    if source != "owner":
        raise InvalidInput(f"authors can be taken from 'owner', not from {source!r}")
    return source


def _check_tracked_only(value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"tracked_only is True, False or None, not {value!r}")
    return value


def _patterns(purpose: str, patterns: object) -> list[str]:
    listed: list[Any] = [patterns]
    if isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes):
        listed = list(patterns)
    for it in listed:
        if not isinstance(it, str) or not it.strip() or "\n" in it or "\0" in it:
            raise InvalidInput(f"{it!r} is not a pattern to {purpose}")
    return listed


@dataclass(frozen=True)
class TargetOptions:
    """Where a target's edits go, and how they become commits."""

    branch: str = _option("main", parse_branch, "The branch to publish to.", "NAME")
    path: str = _option("", parse_prefix, "The directory on the branch.", "PREFIX")
    _: KW_ONLY
    window: Duration = _option(
        5.0,
        partial(seconds, what="window"),
        "Commit once nothing has changed for this long.",
        "TIME",
    )
    max_window: Duration | None = _option(
        None,
        partial(seconds, what="max_window"),
        "Commit at least this often.",
        "TIME",
        unset=f"{DEFAULT_MAX_WINDOW:g}s, or the window if that is longer",
    )
    parent_branch: str | None = _option(
        None, parse_branch, "Where an absent branch starts.", "NAME", unset="the remote's HEAD"
    )
    on_conflict: OnConflict = _option(
        "merge",
        check_on_conflict,
        "When someone else changed the same file: merge, keep_both, overwrite or refuse.",
        "POLICY",
    )
    message: str = _option(
        DEFAULT_TEMPLATE,
        check_template,
        "The commit message. May use {summary}, {count}, {paths}, {author}, {host}, {date}.",
        "TEMPLATE",
    )

    def __post_init__(self) -> None:
        _checked(self)


@dataclass(frozen=True, kw_only=True)
class FolderOptions:
    """Which of a folder's files go out, and as whose."""

    author: str | None = _option(
        None, parse_author, "Who the commits are by.", '"NAME <EMAIL>"', unset="your Git identity"
    )
    author_from: Literal["owner"] | None = _option(
        None, _check_author_from, "Attribute each edit to its file's owner.", "owner"
    )
    exclude: Sequence[str] = _option(
        (), partial(_patterns, "exclude"), "Leave these files alone, as in .gitignore.", "GLOB"
    )
    allow: Sequence[str] = _option(
        (),
        partial(_patterns, "allow"),
        "Publish these although they look secret or unfinished.",
        "GLOB",
    )
    tracked_only: bool | None = _option(
        None,
        _check_tracked_only,
        "Publish only files that the branch has, or that you `git add`.",
        unset="on in a clone whose status.showUntrackedFiles is no",
    )

    def __post_init__(self) -> None:
        vars(self).update(_checked(self))  # in their normal form


class FolderKeywords(TypedDict, total=False):
    """`FolderOptions`, as a type checker needs them for `**options`."""

    author: str | None
    author_from: Literal["owner"] | None
    exclude: Sequence[str]
    allow: Sequence[str]
    tracked_only: bool | None


def share_of(kind: type[TargetOptions | FolderOptions], values: Mapping[str, Any]) -> Any:
    """Those of the values that are keywords of `kind`."""
    return {it.name: values[it.name] for it in fields(kind) if it.name in values}


def _checked(options: TargetOptions | FolderOptions) -> dict[str, object]:
    values = [(it, getattr(options, it.name)) for it in fields(options) if Option in it.metadata]
    return {
        it.name: it.metadata[Option].check(value)
        for it, value in values
        if value is not None or it.default is not None
    }
