"""Finds the positions in JSON and TOML, which their parsers have checked but do not report."""

import re
from collections.abc import Callable, Hashable
from itertools import accumulate

from branchworker.workers.merging.outline import Member, Node, collection, scalar
from branchworker.workers.merging.values import MAX_DEPTH

_NOT_BRACKETS = re.compile(r"[^\[\]{}]+")


def check_depth(text: str, strings_and_comments: re.Pattern[str]) -> None:
    """Called before a parser that recurses."""
    if text.count("[") + text.count("{") > MAX_DEPTH:
        brackets = _NOT_BRACKETS.sub("", strings_and_comments.sub("", text))
        if max(accumulate(1 if it in "[{" else -1 for it in brackets), default=0) > MAX_DEPTH:
            raise ValueError("nested too deeply")


class Tokens:
    """Reads a text whose tokens, apart from comments, are the first group of `pattern`."""

    def __init__(
        self, text: str, pattern: re.Pattern[str], decode_key: Callable[[str], Hashable]
    ) -> None:
        self._text = text
        self._decode_key = decode_key
        self._tokens = (token for token in pattern.finditer(text) if token[1])
        self.next, self.start, self.end = "", 0, 0
        self.take()

    def take(self) -> int:
        """Moves past the next token, and returns where it ends."""
        end, token = self.end, next(self._tokens, None)
        self.next = token[0] if token else ""
        self.start, self.end = token.span() if token else (len(self._text), len(self._text))
        return end

    def key(self) -> Hashable:
        start = self.start
        while self.next not in (":", "=", "]", ""):
            self.take()
        return self._decode_key(self._text[start : self.start])

    def pair(self) -> Member:
        start = self.start
        return Member(self.key(), start, self.value(self.take()))

    def value(self, start: int) -> Node:
        first, end = self.next, self.take()
        if first not in ("{", "["):
            return scalar(self._text, start, end)
        members = []
        while self.next not in ("}", "]", ""):
            at = self.start
            members.append(self.pair() if first == "{" else Member(None, at, self.value(at)))
            if self.next == ",":
                self.take()
        close = self.take()
        return collection(
            self._text, "mapping" if first == "{" else "list", start, close, members, bracket=end
        )
