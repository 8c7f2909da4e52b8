"""A structured text cut into the pieces that merge separately. Joined, they are the text again."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from branchworker.workers.merging.framing import split_lines

Kind = Literal["scalar", "mapping", "list", "documents"]

_COMMA = re.compile(r"\s*,(?:[ \t]*\Z)?")


@dataclass(slots=True)
class Node:
    """A value's text, from just after the `:`, `=` or `-` that introduces it."""

    text: str
    end: int
    kind: Kind = "scalar"
    bracketed: bool = False
    opening: str = ""
    rows: list["Entry | str"] = field(default_factory=list)  # a str is a comment or blank line
    closing: str = ""

    @property
    def entries(self) -> list["Entry"]:
        return [row for row in self.rows if isinstance(row, Entry)]

    def sketch(self, depth: int) -> Any:
        """The value, with scalars and all below `depth` left as text."""
        if self.kind != "mapping" or not depth:
            return self.text.strip()
        return {entry.key: entry.value.sketch(depth - 1) for entry in self.entries}


class Entry(NamedTuple):
    key: Hashable
    indent: str
    head: str  # the key as written, with its `:` or `=`
    value: Node
    comma: str
    rest: str  # of the line: a comment and the newline


class Member(NamedTuple):
    """An entry as a parser finds it: its head runs from `start` to the value."""

    key: Hashable
    start: int
    value: Node


def scalar(text: str, start: int, end: int) -> Node:
    return Node(text[start:end], end)


def collection(
    text: str, kind: Kind, start: int, end: int, members: list[Member], bracket: int | None = None
) -> Node:
    """Shares out the text between the members. `bracket` is where the opening one ends."""
    node = Node(text[start:end], end, kind, bracket is not None)
    inside, outside = (start, end) if bracket is None else (bracket, end - 1)
    stops = [member.start for member in members] + [outside]

    rest, lines, indent = _cut(text, inside, stops[0])
    if not rest and not _starts_line(text, inside):
        # In YAML's `- key: value`, the dash stands in for the first key's indentation.
        rest, indent = indent, "" if node.bracketed else " " * column(text, stops[0])
    node.opening = text[start:inside] + rest
    node.rows += lines

    for (key, at, value), stop in zip(members, stops[1:], strict=True):
        found = _COMMA.match(text, value.end, stop) if node.bracketed else None
        if node.bracketed and not found and stop != outside:
            return scalar(text, start, end)  # a comment stands before the comma
        comma = found[0] if found else ""
        rest, lines, next_indent = _cut(text, value.end + len(comma), stop)
        head = text[at : value.end - len(value.text)]
        node.rows += [Entry(key, indent, head, value, comma, rest), *lines]
        indent = next_indent
    node.closing = indent + text[outside:end]
    return node


def column(text: str, position: int) -> int:
    return position - text.rfind("\n", 0, position) - 1


def line_end(text: str, position: int) -> int:
    """The first start of a line at or after `position`."""
    return position if _starts_line(text, position) else text.index("\n", position) + 1


def _starts_line(text: str, position: int) -> bool:
    return position == 0 or text[position - 1] == "\n"


def _cut(text: str, start: int, stop: int) -> tuple[str, list[str], str]:
    """The rest of the line at `start`, the whole lines after it, and the start of the last."""
    if start > stop:  # YAML also breaks lines at characters that Git does not
        raise ValueError("entries overlap")
    gap = text[start:stop]
    lines = split_lines(gap)
    rest = lines.pop(0) if lines and not _starts_line(text, start) else ""
    return rest, lines, gap[gap.rfind("\n") + 1 :]
