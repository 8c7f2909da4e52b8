"""Merges JSON, YAML and TOML by key, out of pieces of the three texts.

The text is put together by its outline alone. It is then parsed, and stands only if it holds the
merge of the parsed values, so a layout that the outline misjudges is a conflict.
"""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Protocol

from branchworker.workers.merging import values
from branchworker.workers.merging.framing import BOM, Versions, merge_framed
from branchworker.workers.merging.outline import Entry, Node
from branchworker.workers.merging.threeway import Change, Conflict, keep_both, merge_sequences, pick

_COMMENT_LINE = re.compile(r"^[ \t]*+((?:#|//)[^\r\n]*)", re.MULTILINE)

# What is compared of a row: a comment or blank line, or an entry's key in a tuple.
Row = str | tuple[Hashable]


class Syntax(Protocol):
    def load(self, text: str) -> Any:
        """The value. Raises ValueError for a text that is malformed or past a limit."""

    def outline(self, text: str) -> Node:
        """Called only for texts that load."""


def merge(syntax: Syntax, versions: Versions) -> str:
    expected = values.merge(*(syntax.load(text.removeprefix(BOM)) for text in versions))
    merged = merge_framed(versions, lambda texts: _merge_nodes(*map(syntax.outline, texts)))
    if syntax.load(merged.removeprefix(BOM)) != expected:
        raise Conflict
    _check_comments(merged, versions)
    return merged


def _check_comments(merged: str, versions: Versions) -> None:
    """A comment between two levels may belong to either, and so be taken twice or not at all."""
    result, base, published, ours = (
        Counter(_COMMENT_LINE.findall(text.removeprefix(BOM))) for text in (merged, *versions)
    )
    for line in result | published | ours:
        first, second = published[line] - base[line], ours[line] - base[line]
        # Where both sides added it or both removed it, that may be one change or two.
        once = max(first, second, key=abs) if first * second > 0 else first + second
        if not min(once, first + second) <= result[line] - base[line] <= max(once, first + second):
            raise Conflict


def _merge_nodes(base: Node, published: Node, ours: Node) -> str:
    if len({base.text, published.text, ours.text}) < 3:
        return pick(base.text, published.text, ours.text)
    if base.kind == "scalar" or not base.kind == published.kind == ours.kind:
        raise Conflict
    nodes = _shaped_alike([base, published, ours])
    entries = _by_key(nodes)
    merged = {
        key: entry
        for key in entries[1] | entries[2]
        if (entry := _merge_entries(*(each.get(key) for each in entries)))
    }
    base_rows, published_rows, our_rows = map(_rows, nodes, entries)
    rows: list[Entry | str] = []
    for row in merge_sequences(base_rows, published_rows, our_rows, _settle_rows):
        if isinstance(row, str):
            rows.append(row)
        elif row[0] in merged:
            rows.append(merged.pop(row[0]))

    opening = pick(*(node.opening for node in nodes))
    if pick(*(node.bracketed for node in nodes)):
        _place_commas(rows, nodes)
    body = "".join(row if isinstance(row, str) else _join(row) for row in rows)
    if opening[-1:] not in ("", "\n"):
        body = body.lstrip(" ")
    return opening + body + pick(*(node.closing for node in nodes))


def _shaped_alike(nodes: list[Node]) -> list[Node]:
    """`{}` says nothing about how entries are laid out, so it takes another version's layout."""
    model = next((node for node in nodes if node.entries), nodes[0])
    empty = replace(model, rows=[])
    return [empty if it.bracketed and it.text.strip() in ("{}", "[]") else it for it in nodes]


def _by_key(nodes: list[Node]) -> list[dict[Hashable, Entry]]:
    entries = [node.entries for node in nodes]
    if nodes[0].kind == "mapping":
        return [{entry.key: entry for entry in each} for each in entries]
    sketches = [[entry.value.sketch(depth=2) for entry in each] for each in entries]
    keys = values.identify(sketches, documents=nodes[0].kind == "documents")
    return [dict(zip(*pair, strict=True)) for pair in zip(keys, entries, strict=True)]


def _rows(node: Node, entries: dict[Hashable, Entry]) -> list[Row]:
    keys = iter(entries)
    return [row if isinstance(row, str) else (next(keys),) for row in node.rows]


def _merge_entries(base: Entry | None, published: Entry | None, ours: Entry | None) -> Entry | None:
    if base and published and ours:
        return Entry(
            key=base.key,
            indent=pick(base.indent, published.indent, ours.indent),
            head=pick(base.head, published.head, ours.head),
            value=Node(_merge_nodes(base.value, published.value, ours.value), end=0),
            comma=ours.comma if published.comma == base.comma else published.comma,
            rest=pick(base.rest, published.rest, ours.rest),
        )
    # Added or deleted, which no change on the other side may contradict, even to a comment.
    content = pick(
        *(it and (it.value.text.strip(), it.rest.strip()) for it in (base, published, ours))
    )
    return (published or ours) if content else None


def _settle_rows(
    base: list[Row], published: list[Change[Row]], ours: list[Change[Row]]
) -> list[Row]:
    """Changes to neighbouring rows all apply, unless both sides rewrote one comment."""
    owners = [
        {at: number for number, it in enumerate(side) for at in range(it.start, it.end)}
        for side in (published, ours)
    ]
    shared = {
        (owners[0][at], owners[1][at])
        for at in owners[0].keys() & owners[1].keys()
        if _is_comment(base[at])
    }
    comments = [[list(filter(_is_comment, it.new)) for it in side] for side in (published, ours)]
    if any(comments[0][first] != comments[1][second] for first, second in shared):
        raise Conflict

    def order(change: Change[Row]) -> tuple[int, int, bool]:
        # A comment stays directly above the entry that it describes.
        return change.start, change.end, any(map(_is_comment, change.new[-1:]))

    changes: list[Change[Row]] = []
    for change in sorted(published + ours, key=order):
        if changes and changes[-1][:2] == change[:2]:
            change = change._replace(new=keep_both(base, changes.pop(), change))
        changes.append(change)
    return [row for change in changes for row in change.new]


def _is_comment(row: Row) -> bool:
    return isinstance(row, str) and row.strip() not in ("", "---")


def _place_commas(rows: list[Entry | str], nodes: list[Node]) -> None:
    versions = [node.entries for node in nodes]
    usual = next((entry.comma for each in versions for entry in each[:-1]), None)
    lasts = [each[-1].comma for each in versions if each]
    trailing = next((comma for comma in lasts if comma != lasts[0]), lasts[0] if lasts else "")
    entries = [(at, row) for at, row in enumerate(rows) if isinstance(row, Entry)]
    for at, entry in entries[:-1]:
        comma = entry.comma or usual or ", "[: 1 + entry.value.text.startswith(" ")]
        rows[at] = entry._replace(comma=comma if entry.comma or not entry.rest else ",")
    for at, entry in entries[-1:]:
        rows[at] = entry._replace(comma=trailing)


def _join(entry: Entry) -> str:
    return entry.indent + entry.head + entry.value.text + entry.comma + entry.rest
