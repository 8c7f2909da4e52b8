"""Notes: lines that both sides inserted at one place are all kept, the published ones first."""

import re
from collections.abc import Callable
from functools import partial

from branchworker.workers.merging.framing import Versions, merge_framed, split_lines
from branchworker.workers.merging.threeway import (
    Change,
    Conflict,
    common_start,
    keep_both,
    merge_sequences,
    pick,
)

_FENCED_FRONT = re.compile(
    r"(---[ \t\r]*\n)((?:.*\n)*?)((?:---|\.\.\.)[ \t\r]*\n)"
    r"|(\+\+\+[ \t\r]*\n)((?:.*\n)*?)(\+\+\+[ \t\r]*\n)"
)
_ORG_FRONT = re.compile(r"(?::PROPERTIES:.*\n(?::.*\n)*+)?(?:#\+\w+:.*\n)*+", re.IGNORECASE)
_BLOCK_EDGE = re.compile(r"[ \t]*(?:```|~~~|\$\$\s*$|#\+(?:begin|end)_)", re.IGNORECASE)

# Merges front matter by key, given the file suffix of its syntax.
MergeKeys = Callable[[bytes, Versions], str]


def merge(versions: Versions, *, both_new: bool, merge_keys: MergeKeys) -> str:
    if any("\0" in text for text in versions):
        raise Conflict
    return merge_framed(versions, partial(_merge, both_new=both_new, merge_keys=merge_keys))


def _merge(versions: Versions, *, both_new: bool, merge_keys: MergeKeys) -> str:
    fronts = Versions(*map(_front_matter, versions))
    base, published, ours = (
        split_lines(text[len(front) :]) for text, front in zip(versions, fronts, strict=True)
    )
    front = _merge_front_matter(fronts, merge_keys)
    if both_new:
        base = _template(published, ours)
        alike = (fronts.published and fronts.ours) or "".join(base).strip()
        if published and ours and not alike:
            raise Conflict
    return front + "".join(merge_sequences(base, published, ours, _insertions))


def _front_matter(text: str) -> str:
    found = _FENCED_FRONT.match(text) or _ORG_FRONT.match(text)
    return found[0] if found else ""


def _merge_front_matter(fronts: Versions, merge_keys: MergeKeys) -> str:
    if len(set(fronts)) < 3:
        return pick(*fronts)
    found = [match for front in fronts if (match := _FENCED_FRONT.match(front))]
    if len(found) < 3 or len({match.lastindex for match in found}) > 1:
        raise Conflict
    is_yaml = fronts.base.startswith("-")
    opening, inside, closing = (
        Versions(*(match[group] for match in found))
        for group in ((1, 2, 3) if is_yaml else (4, 5, 6))
    )
    return pick(*opening) + merge_keys(b"yaml" if is_yaml else b"toml", inside) + pick(*closing)


def _template(published: list[str], ours: list[str]) -> list[str]:
    """The start that two new notes share, short of a code block that each of them closes."""
    start = published[: common_start(published, ours)]
    edges = [at for at, line in enumerate(start) if _BLOCK_EDGE.match(line)]
    return start[: edges[-1]] if len(edges) % 2 else start


def _insertions(
    base: list[str], published: list[Change[str]], ours: list[Change[str]]
) -> list[str]:
    if any(change.start != change.end for change in published + ours):
        raise Conflict
    short, long = sorted((published[0].new, ours[0].new), key=len)
    # An edit that arrives again finds its lines among those that others added meanwhile.
    text = "".join(short)
    if re.search(r"[^\W_]", text) and f"\n{text}" in "".join(long):
        return long
    return keep_both(base, published[0], ours[0])
