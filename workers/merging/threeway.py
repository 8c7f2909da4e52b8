"""Three-way merges of one value and of a sequence. libgit2 finds the differences."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import pygit2

# libgit2 holds the GIL while it compares, and its worst case grows faster than its input.
MAX_COMPARED = 40_000

T = TypeVar("T")
Item = TypeVar("Item", bound=Hashable)


class Conflict(Exception):
    """The versions cannot be merged without a guess, or are past a limit."""


class Change(NamedTuple, Generic[Item]):
    """`base[start:end]` became `new`."""

    start: int
    end: int
    new: list[Item]


# Given the base and each side's changes that touch one another, what replaces their whole range.
Settle = Callable[[list[Item], list[Change[Item]], list[Change[Item]]], list[Item]]


def pick(base: T, published: T, ours: T) -> T:
    """The version of the side that changed it."""
    if published == base:
        return ours
    if ours in (base, published):
        return published
    raise Conflict


def merge_sequences(
    base: list[Item], published: list[Item], ours: list[Item], settle: Settle[Item]
) -> list[Item]:
    if published == base or ours in (base, published):
        return pick(base, published, ours)
    merged: list[Item] = []
    position = 0
    for start, end, (first, second) in _clusters(_changes(base, published), _changes(base, ours)):
        merged += base[position:start]
        if first and second and first != second:
            merged += settle(base, first, second)
        else:
            merged += (first or second)[0].new  # one side's changes never touch each other
        position = end
    return merged + base[position:]


def keep_both(base: list[Item], first: Change[Item], second: Change[Item]) -> list[Item]:
    """Two insertions at one place, each in one piece, or only the one that holds the other."""
    short, long = sorted((first.new, second.new), key=len)
    # A diff shifts an insertion down past lines that it starts with, which then show at its end.
    before = base[max(first.start - len(short), 0) : first.start]
    shifted = min(common_start(short[::-1], other[::-1]) for other in (long, before))
    if common_start(short, long) + shifted >= len(short):
        return long
    return first.new + second.new


def common_start(first: Sequence[T], second: Sequence[T]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def _changes(base: list[Item], side: list[Item]) -> list[Change[Item]]:
    skipped = common_start(base, side)
    old, new = base[skipped:], side[skipped:]
    if len(old) + len(new) > MAX_COMPARED:
        tail = common_start(old[::-1], new[::-1])
        old, new = old[: len(old) - tail], new[: len(new) - tail]
    if not old or not new:
        return [Change(skipped, skipped + len(old), new)]
    if len(old) + len(new) > MAX_COMPARED:
        raise Conflict
    # Numbers stand for the items, so that any item can be compared, whatever bytes it holds.
    numbers: dict[Item, int] = {}
    texts = [
        b"".join(b"%x\n" % numbers.setdefault(item, len(numbers)) for item in items)
        for items in (old, new)
    ]
    changes = []
    for hunk in pygit2.Patch.create_from(texts[0], texts[1], context_lines=0).hunks:
        # A hunk counts from 1, but names an empty range by the line before it.
        start = skipped + hunk.old_start - bool(hunk.old_lines)
        source = hunk.new_start - bool(hunk.new_lines)
        changes.append(Change(start, start + hunk.old_lines, new[source : source + hunk.new_lines]))
    return changes


def _clusters(
    *sides: list[Change[Item]],
) -> Iterator[tuple[int, int, tuple[list[Change[Item]], list[Change[Item]]]]]:
    """Ranges of the base in which changes overlap or touch, with each side's changes there."""
    changes = [(change, side) for side, changes in enumerate(sides) for change in changes]
    changes.sort(key=lambda pair: pair[0].start)
    cluster: tuple[list[Change[Item]], list[Change[Item]]] = ([], [])
    start = end = changes[0][0].start
    for change, side in changes:
        if change.start > end:
            yield start, end, cluster
            start, cluster = change.start, ([], [])
        cluster[side].append(change)
        end = max(end, change.end)
    yield start, end, cluster
