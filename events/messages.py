"""Commit messages: the default summary and users' templates."""

import posixpath
import socket
from collections.abc import Sequence
from datetime import datetime
from string import Formatter
from typing import Literal

from branchworker.events.errors import InvalidInput
from branchworker.events.text import checked_text, listed, printable, to_text

DEFAULT_TEMPLATE = "{summary}"

Verb = Literal["Add", "Update", "Delete"]
Touched = tuple[Verb, bytes, str]
"""What a commit does to one path, and the blob that it adds or removes there."""

_FIELDS = ("summary", "count", "paths", "author", "target", "host", "date")
_LONGEST = 65536


class _Date(datetime):
    def __format__(self, spec: str) -> str:
        return super().__format__(spec or "%Y-%m-%d %H:%M:%S")


def check_message(message: object) -> str:
    text = checked_text(message, "a commit message", _LONGEST).strip()
    if not text:
        raise InvalidInput("a commit message cannot be empty")
    return text


def check_template(template: str) -> str:
    template = check_message(template)
    try:
        for _, field, spec, conversion in Formatter().parse(template):
            if field is not None and field not in _FIELDS:
                raise ValueError(f"{{{field}}} is not a field")
            if spec and (field != "date" or conversion or "{" in spec):
                raise ValueError("only {date} takes a format")
        render(template, [("Add", b"a", "")], "A <a>", "target", 0)
    except ValueError as error:
        known = ", ".join(f"{{{field}}}" for field in _FIELDS)
        raise InvalidInput(
            f"message template {template!r}: {error}; use {known}, or {{{{ and }}}} for braces"
        ) from None
    return template


def render(template: str, touched: Sequence[Touched], author: str, target: str, date: float) -> str:
    summary = summarize(touched)
    if template == DEFAULT_TEMPLATE:
        return summary
    return template.format(
        summary=summary,
        count=len(touched),
        paths=listed([to_text(path) for _, path, _ in touched], most=20),
        author=author,
        target=target,
        host=socket.gethostname(),
        date=_Date.fromtimestamp(date).astimezone(),
    )


def summarize(touched: Sequence[Touched]) -> str:
    if len(touched) == 1:
        verb, path, _ = touched[0]
        return f"{verb} {printable(path)}"
    verbs = {verb for verb, _, _ in touched}
    if verbs == {"Add", "Delete"} and (rename := _as_rename(touched)):
        return rename
    if "Delete" in verbs and len(verbs) > 1:
        kept = summarize([it for it in touched if it[0] != "Delete"])
        deleted = summarize([it for it in touched if it[0] == "Delete"])
        return f"{kept}; {deleted[0].lower()}{deleted[1:]}"
    directory = _shared_directory([path for _, path, _ in touched])
    place = f" in {printable(directory)}" if directory else ""
    return f"{verbs.pop() if len(verbs) == 1 else 'Update'} {len(touched):,} files{place}"


def _as_rename(touched: Sequence[Touched]) -> str | None:
    old = {path: oid for verb, path, oid in touched if verb == "Delete"}
    new = {path: oid for verb, path, oid in touched if verb == "Add"}
    if sorted(old.values()) != sorted(new.values()):
        return None
    if len(old) == 1:
        return f"Rename {printable(next(iter(old)))} to {printable(next(iter(new)))}"
    source, destination = (_shared_directory(list(side)) or b"./" for side in (old, new))
    if source == destination:
        return f"Rename {len(old):,} files in {printable(source)}"
    return f"Move {len(old):,} files from {printable(source)} to {printable(destination)}"


def _shared_directory(paths: list[bytes]) -> bytes:
    shared = posixpath.commonprefix(paths) or b""
    return shared[: shared.rfind(b"/") + 1]
