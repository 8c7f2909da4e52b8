"""JSON, also with the comments and trailing commas of `tsconfig.json` and editors' settings."""

import json
import re
from typing import Any

from branchworker.workers.merging.brackets import Tokens, check_depth
from branchworker.workers.merging.outline import Member, Node, collection

# What closes a string or comment is optional, so that a failed match is never tried again.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = r"//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?"
_STRING_OR_COMMENT = re.compile(f"({_STRING})|{_COMMENT}", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING}|[\[{{]\s*+,)|,(?=\s*+[\]}}])", re.DOTALL)
_TOKEN = re.compile(rf'{_COMMENT}|({_STRING}|[\[\]{{}},:]|[^\s\[\]{{}},:"/]++)')


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


# Numbers stay as written, in bytes: 1, 1.0, "1" and true all differ, and no digit is rounded.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique,
    parse_int=str.encode,
    parse_float=str.encode,
    parse_constant=str.encode,
)


def _load_strict(text: str) -> Any:
    check_depth(text, _STRING_OR_COMMENT)
    return _DECODER.decode(text)


def load(text: str) -> Any:
    def blank(found: re.Match[str]) -> str:
        if found[0].startswith("/*") and not found[0].endswith("*/", 2):
            raise ValueError("unclosed comment")
        return found[1] or " "

    try:
        return _load_strict(text)
    except json.JSONDecodeError:
        return _load_strict(_TRAILING_COMMA.sub(blank, _STRING_OR_COMMENT.sub(blank, text)))


CHECKS = (_load_strict, load)


def outline(text: str) -> Node:
    tokens = Tokens(text, _TOKEN, lambda key: _DECODER.raw_decode(key)[0])
    root = Member(None, tokens.start, tokens.value(tokens.start))
    return collection(text, "mapping", 0, len(text), [root])
