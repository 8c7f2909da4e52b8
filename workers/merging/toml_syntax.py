"""TOML. Its outline is flat, as its text is: a mapping of tables, each under its whole header."""

import re
import tomllib
from collections import Counter
from collections.abc import Hashable
from typing import Any

from branchworker.workers.merging.brackets import Tokens, check_depth
from branchworker.workers.merging.outline import Member, Node, collection, column, line_end
from branchworker.workers.merging.values import MAX_DEPTH

# What closes a string is optional, so that a failed match is never tried again.
_STRING = (
    r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'[^'\n]*+'?"
)
_WORD = r"""[^\s\[\]{},=#"']++"""
_STRING_OR_COMMENT = re.compile(f"{_STRING}|#.*")
_TOKEN = re.compile(rf"#.*|({_STRING}|[\[\]{{}},=]|{_WORD}(?: {_WORD})*+)")  # dates hold a space
_LONG_KEY = re.compile(rf"\.(?:[\w \t-]*+\.){{{MAX_DEPTH}}}")
_BARE_KEY = re.compile(r"[\w-]+")


def _check(text: str) -> dict[str, Any]:
    check_depth(text, _STRING_OR_COMMENT)
    # The parser takes quadratic time in the parts of a dotted key.
    if text.count(".") > MAX_DEPTH and _LONG_KEY.search(_STRING_OR_COMMENT.sub("", text)):
        raise ValueError("nested too deeply")
    return tomllib.loads(text)


CHECKS = (_check,)


def load(text: str) -> Any:
    return _typed(_check(text), depth=0)


def _typed(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return {key: _typed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, depth + 1) for item in value]
    return repr(value)


def outline(text: str) -> Node:
    tokens = Tokens(text, _TOKEN, _decode_key)
    tables = []
    seen: Counter[Hashable] = Counter()
    header: Hashable = None
    start = inside = 0
    is_array = False
    while True:
        pairs = []
        while tokens.next not in ("[", ""):
            pairs.append(tokens.pair())
        end = line_end(text, pairs[-1].value.end if pairs else inside)
        end = _table_end(text, end, tokens.start) if tokens.next else len(text)
        table = collection(text, "mapping", inside, end, pairs)
        names = [pair.value.text for pair in pairs if is_array and pair.key in ("id", "name")]
        key = (header, *names[:1])
        seen[key] += 1
        tables.append(Member((key, seen[key]), start, table))
        if not tokens.next:
            return collection(text, "mapping", 0, len(text), tables)

        start = tokens.start
        tokens.take()
        if is_array := tokens.next == "[":
            tokens.take()
        header = tokens.key()
        inside = tokens.take()
        if is_array:
            inside = tokens.take()


def _table_end(text: str, end: int, next_header: int) -> int:
    """Comments belong to a table if a blank line parts them from the next header."""
    lines = text[end : next_header - column(text, next_header)].split("\n")[:-1]
    while lines and lines[-1].strip():
        lines.pop()
    while lines and not lines[-1].strip():
        lines.pop()
    return end + sum(len(line) + 1 for line in lines)


def _decode_key(written: str) -> Hashable:
    if _BARE_KEY.fullmatch(bare := written.strip()):
        return bare
    parts = []
    table = tomllib.loads(f"{written}=0")
    while table:
        [(part, table)] = table.items()
        parts.append(part)
    return parts[0] if len(parts) == 1 else tuple(parts)
