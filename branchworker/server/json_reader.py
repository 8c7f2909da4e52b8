"""Reads JSON through a small window, so that no step is long and nothing unwanted is built.

`json.loads` would keep the GIL for a whole body, and make 25 times its size out of `[{},{},…]`.
"""

import codecs
import json
import re
from collections.abc import Iterator
from json.decoder import scanstring  # type: ignore[attr-defined]
from typing import Any

from branchworker.events.errors import InvalidInput
from branchworker.events.text import printable

WINDOW = 8192

_SPACE = re.compile(r"[ \t\n\r]*")
_LONGEST_ESCAPE = len(r"\u0000")


class JsonReader:
    """After each step of `members` or `items`, the caller reads that value."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(body))()
        self._decoded = 0  # bytes
        self._dropped = 0  # characters before the window
        self._text = ""
        self._at = 0

    def peek(self) -> str:
        """The next character that is not white space; none at the end."""
        while True:
            if len(self._text) - self._at < WINDOW:
                self._fill()
            if (character := self._text[self._at : self._at + 1]) not in (" ", "\t", "\n", "\r"):
                return character
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]

    def members(self) -> Iterator[str]:
        for _ in self._elements("{", "}"):
            if self.peek() != '"':
                raise self._invalid("Expecting a key in double quotes")
            key = self._string()
            self._take(":")
            yield key

    def items(self) -> Iterator[None]:
        return self._elements("[", "]")

    def scalar(self) -> object:
        """An array or an object is given as an empty one, and ends the reading: it is an error."""
        start = self.peek()
        if start == '"':
            return self._string()
        if start in ("[", "{"):
            return [] if start == "[" else {}
        try:
            value, self._at = _decode(self._text, self._at)
        except ValueError:
            raise self._invalid("Expecting a value") from None
        return value

    def short_object(self) -> dict[str, Any] | None:
        """The next value in one step, if it is a sound object within the window."""
        if self.peek() != "{":
            return None
        try:
            value, self._at = _decode(self._text, self._at)
        except (ValueError, RecursionError):
            return None
        return value  # type: ignore[no-any-return]

    def finish(self) -> None:
        if self.peek():
            raise self._invalid("Extra data")

    def _elements(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._take(closing, f"',' or '{closing}'")

    def _take(self, character: str, expected: str = "") -> None:
        if self.peek() != character:
            raise self._invalid(f"Expecting {expected or repr(character)}")
        self._at += 1

    def _string(self) -> str:
        self._at += 1
        try:
            whole: str
            whole, self._at = scanstring(self._text, self._at)
        except ValueError:
            return "".join(self._pieces())
        return whole

    def _pieces(self) -> Iterator[str]:
        while True:
            self._fill()
            rest = self._text[self._at :]
            is_last = self._decoded >= len(self._body)
            part = rest if is_last else _without_half_an_escape(rest)
            try:
                piece, end = scanstring(part if is_last else part + '"', 0)
            except json.JSONDecodeError as error:
                self._at += max(error.pos, 0)
                raise self._invalid(
                    error.msg.removesuffix(" at").removesuffix(" starting")
                ) from None
            if end <= len(part):
                self._at += end
                yield piece
                return
            self._at += len(part)
            if "\ud800" <= piece[-1:] <= "\udbff":  # its other half may come next
                piece, self._at = piece[:-1], self._at - _LONGEST_ESCAPE
            yield piece

    def _fill(self) -> None:
        while len(self._text) - self._at < WINDOW and self._decoded < len(self._body):
            start, self._decoded = self._decoded, self._decoded + 2 * WINDOW
            try:
                more = self._decoder.decode(
                    self._body[start : self._decoded], self._decoded >= len(self._body)
                )
            except UnicodeError:
                raise InvalidInput("is not valid JSON: it is not UTF-8") from None
            self._dropped += self._at
            self._text, self._at = self._text[self._at :] + more, 0

    def _invalid(self, cause: str) -> InvalidInput:
        return InvalidInput(f"is not valid JSON: {cause} at character {self._dropped + self._at}")


def repeated(key: str) -> InvalidInput:
    return InvalidInput(f"is not valid JSON: the key '{printable(key[:200])}' appears twice")


def _without_half_an_escape(text: str) -> str:
    """`text` begins between two characters of a JSON string."""
    if (last := text.rfind("\\", -_LONGEST_ESCAPE)) == -1:
        return text
    before = text[:last]
    is_escaped = (len(before) - len(before.rstrip("\\"))) % 2
    return before[:-1] if is_escaped else before


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError  # reading it key by key finds which
    return table


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode
