"""YAML, from libyaml's events. No object is constructed, and no alias is copied."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from yaml import (
    AliasEvent,
    CBaseLoader,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
    YAMLError,
)

from branchworker.workers.merging.outline import (
    Kind,
    Member,
    Node,
    collection,
    column,
    line_end,
    scalar,
)
from branchworker.workers.merging.values import MAX_DEPTH, Documents

# Comparing values follows aliases, so this bounds what they stand for, all told.
MAX_ALIASED = 1_000_000
# libyaml compares each directive with all the others, and holds the GIL meanwhile.
MAX_DIRECTIVES = 100

_COLON = re.compile(r"[ \t]*:")
_DASH = re.compile(r"(?:\s++|#.*+|[&!]\S*+)*+-")
_COMMENT = re.compile(r"(?:[ \t\r]*+\n)*+( *+)#.*\n")

Events = Iterator[Any]


def _events(text: str) -> Events:
    return iter(CBaseLoader(text).get_event, None)


def _start(event: Any) -> int:
    return int(event.start_mark.index)


def _end(event: Any) -> int:
    return int(event.end_mark.index)


def _check(text: str) -> None:
    """One loop without calls, as it runs after every clean merge."""
    if text.count("%TAG") > MAX_DIRECTIVES:
        raise ValueError("too many directives")
    outer: list[tuple[set[str] | None, bool]] = []
    keys: set[str] | None = None  # those of the mapping being read
    at_key = False
    anchors: set[str] = set()
    try:
        for event in _events(text):
            kind = type(event)
            if kind is ScalarEvent:
                if at_key and keys is not None:
                    if event.value in keys:
                        raise ValueError("duplicate key")
                    keys.add(event.value)
                at_key = not at_key
            elif kind is MappingStartEvent or kind is SequenceStartEvent:
                outer.append((keys, not at_key))
                keys, at_key = set() if kind is MappingStartEvent else None, True
                if len(outer) > MAX_DEPTH:
                    raise ValueError("nested too deeply")
            elif kind is MappingEndEvent or kind is SequenceEndEvent:
                keys, at_key = outer.pop()
                continue
            elif kind is AliasEvent:
                if event.anchor not in anchors:
                    raise ValueError("unknown anchor")
                at_key = not at_key
                continue
            else:
                anchors.clear()
                continue
            if event.anchor:
                if event.anchor in anchors:
                    raise ValueError("duplicate anchor")
                anchors.add(event.anchor)
    except YAMLError as error:
        raise ValueError(error) from None


CHECKS = (_check,)


def _key(event: Any) -> str:
    if not isinstance(event, ScalarEvent) or event.anchor or event.tag:
        raise ValueError("a key is more than text")
    return str(event.value)


@dataclass(frozen=True)
class _Tagged:
    """A collection whose meaning only its tag's owner knows, so it is one value."""

    tag: str
    value: Any = field(hash=False)


class _Loader:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._anchored: dict[str | None, tuple[Any, int]] = {}
        self._aliased = 0
        self._position = 0  # where the last collection ended

    def value(self, event: Any) -> Any:
        if isinstance(event, AliasEvent):
            value, size = self._anchored.get(event.anchor, (None, MAX_ALIASED + 1))
            self._aliased += size
            if self._aliased > MAX_ALIASED:
                raise ValueError("aliases are circular or stand for too much")
            return value
        self._anchored.pop(event.anchor, None)
        before = self._aliased
        if isinstance(event, ScalarEvent):
            value = (event.tag, not event.style, event.value)
        else:
            is_list = isinstance(event, SequenceStartEvent)
            value = list(map(self.value, self._nodes())) if is_list else self._mapping()
            value = _Tagged(event.tag, value) if event.tag else value
        if event.anchor:
            end = _end(event) if isinstance(event, ScalarEvent) else self._position
            size = end - _start(event) + self._aliased - before
            self._anchored[event.anchor] = value, size
        return value

    def _nodes(self) -> Events:
        for event in self._events:
            if isinstance(event, MappingEndEvent | SequenceEndEvent):
                self._position = _end(event)
                return
            yield event

    def _mapping(self) -> dict[str, Any]:
        own, inherited = {}, {}
        for event in self._nodes():
            key, value = _key(event), self.value(next(self._events))
            if key != "<<" or event.style:
                own[key] = value
                continue
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise ValueError("only mappings can be merged in")
                inherited.update(source)
        return inherited | own


def load(text: str) -> Documents:
    _check(text)
    events = _events(text)
    loader = _Loader(events)
    starts = (event for event in events if isinstance(event, DocumentStartEvent))
    return Documents(loader.value(next(events)) for _ in starts)


def outline(text: str) -> Node:
    events = _events(text)
    documents = []
    for event in events:
        if isinstance(event, DocumentStartEvent):
            root = next(events)
            start = _end(event) if event.explicit else 0
            if event.explicit and "\n" in text[start : _start(root)]:
                start = line_end(text, start)
            documents.append(Member(None, start, _node(text, events, root, start, -1)))
    return collection(text, "documents", 0, len(text), documents)


def _node(text: str, events: Events, event: Any, start: int, outer_column: int) -> Node:
    if isinstance(event, ScalarEvent | AliasEvent):
        written = text[_start(event) : _end(event)].rstrip(" \t\r\n")
        end = _start(event) + len(written) if written else start
        return scalar(text, start, line_end(text, end) if _is_block(event) else end)

    kind: Kind = "mapping" if isinstance(event, MappingStartEvent) else "list"
    members: list[Member] = []
    indent = outer_column
    for child in events:
        if isinstance(child, MappingEndEvent | SequenceEndEvent):
            break
        key: Hashable = None
        at = after = _start(child)
        if kind == "mapping":
            key, after = _key(child), _past(_COLON, text, _end(child))
            child = next(events)
        elif not event.flow_style:
            after = _past(_DASH, text, members[-1].value.end if members else start)
            at = after - 1
        if not members and not event.flow_style:
            indent = column(text, at)
        members.append(Member(key, at, _node(text, events, child, after, indent)))

    if event.flow_style:
        bracket, end = _end(event), _end(child)
        if text[end - 1] not in "]}" or _start(child) == end:  # the pair in `[a: 1]`
            return scalar(text, start, members[-1].value.end)
        return collection(text, kind, start, end, members, bracket)
    end = line_end(text, members[-1].value.end)
    # Comments that follow belong to the block if they are indented as it is.
    while (found := _COMMENT.match(text, end)) and len(found[1]) >= max(indent, outer_column + 1):
        end = found.end()
    return collection(text, kind, start, end, members)


def _is_block(event: Any) -> bool:
    return isinstance(event, ScalarEvent) and event.style in ("|", ">")


def _past(pattern: re.Pattern[str], text: str, position: int) -> int:
    if not (found := pattern.match(text, position)):
        raise ValueError("an unusual layout")
    return found.end()
