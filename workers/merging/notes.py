"""Notes: lines that both sides inserted at one place are all kept, the published ones first."""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise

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
_HEADING = re.compile(r"(?:#+|\*+) +\S")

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
        start = _shared_start(published, ours)
        alike = (fronts.published and fronts.ours) or "".join(start).strip()
        if published and ours and not alike:
            raise Conflict
        base = _template(published, ours)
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
    """What two new notes share at the edges of the sections that both have."""
    first, second = _headings(published), _headings(ours)
    shared = [heading for heading in first if heading in second]
    if shared != [heading for heading in second if heading in first]:
        shared = []
    cuts = [(first[heading], second[heading]) for heading in shared]
    template: list[str] = []
    for start, end in pairwise([(0, 0), *cuts, (len(published), len(ours))]):
        one, other = published[start[0] : end[0]], ours[start[1] : end[1]]
        template += (opening := _shared_start(one, other))
        if len(opening) < min(len(one), len(other)) and one[-1] == other[-1] == "\n":
            template.append("\n")
    return template


def _headings(lines: list[str]) -> dict[str, int]:
    """Where each first occurs, outside code blocks."""
    found: dict[str, int] = {}
    in_block = False
    for at, line in enumerate(lines):
        in_block ^= bool(_BLOCK_EDGE.match(line))
        if not in_block and _HEADING.match(line):
            found.setdefault(line, at)
    return found


def _shared_start(published: list[str], ours: list[str]) -> list[str]:
    """The start that two texts share, short of a code block that each of them closes."""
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
