"""Turning users' bytes and text into something safe to store or to show."""

import re

from branchworker.events.errors import InvalidInput

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\ud800-\udfff]")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def to_text(raw: bytes) -> str:
    """Lossless, because a file name need not be UTF-8."""
    return raw.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def printable(text: str | bytes) -> str:
    """One line that cannot move a terminal's cursor or forge a log entry."""
    if isinstance(text, bytes):
        text = to_text(text)
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def checked_text(text: object, what: str, limit: int) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be text, not {type(text).__name__}")
    if len(text) > limit:
        raise InvalidInput(f"{what} is longer than {limit:,} characters")
    if _UNSTORABLE.search(text):
        raise InvalidInput(f"{what} holds a NUL or is not valid Unicode")
    return text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: "list[str] | tuple[str, ...]", most: int = 5) -> str:
    shown = ", ".join(map(printable, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
