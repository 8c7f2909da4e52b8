"""The three-way merge of parsed values, which every merged text must equal.

A value is a dict, a list or a hashable scalar that equals only a scalar of its own type.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from branchworker.workers.merging.threeway import Change, Conflict, merge_sequences, pick

MAX_DEPTH = 64

_ABSENT = object()


class Documents(list[Any]):
    """A YAML stream. Unlike in a list, both sides may add to it."""


def merge(base: Any, published: Any, ours: Any) -> Any:
    if published == base or ours in (base, published):
        return pick(base, published, ours)
    versions: tuple[Any, ...] = ({} if base is _ABSENT else base, published, ours)
    if all(isinstance(version, dict) for version in versions):
        return _merge_dicts(*versions)
    if not all(isinstance(version, list) for version in versions):
        raise Conflict
    documents = isinstance(base, Documents)
    keys = identify(versions, documents=documents)
    items = _merge_dicts(
        *(dict(zip(*pair, strict=True)) for pair in zip(keys, versions, strict=True))
    )
    order = _merge_order(keys) if documents else pick(*keys)
    return [items[key] for key in order if key in items]


def _merge_dicts(*versions: dict[Any, Any]) -> dict[Any, Any]:
    merged = {
        key: merge(*(version.get(key, _ABSENT) for version in versions))
        for key in versions[1] | versions[2]
    }
    return {key: value for key, value in merged.items() if value is not _ABSENT}


def _merge_order(keys: list[list[Hashable]]) -> list[Hashable]:
    def settle(_: object, *sides: list[Change[Hashable]]) -> list[Hashable]:
        changes = sorted(sides[0] + sides[1], key=lambda change: change[:2])
        return [key for change in changes for key in change.new]

    return list(dict.fromkeys(merge_sequences(keys[0], keys[1], keys[2], settle)))


def identify(versions: Sequence[list[Any]], *, documents: bool) -> list[list[Hashable]]:
    """A key for each item of three versions of a list, where it is plain which item is which."""
    if not documents and not all(isinstance(item, dict) for items in versions for item in items):
        raise Conflict
    names = [[_name(item) for item in items] for items in versions]
    base, *sides = versions
    # A document's name is a key like any other.
    if all(_in_place(base, side) for side in sides) and (documents or _replaced_apart(versions)):
        return [list(range(len(base)))] * 3
    if all(None not in each and len(set(each)) == len(each) for each in names):
        return names
    raise Conflict


def _name(item: Any) -> Hashable:
    if not isinstance(item, dict):
        return None
    if isinstance(metadata := item.get("metadata"), dict) and "name" in metadata:  # Kubernetes
        parts = [item.get("kind"), metadata.get("namespace"), metadata["name"]]
    else:
        parts = [item[key] for key in ("id", "name") if key in item][:1]
    return tuple(parts) if parts and all(isinstance(part, Hashable) for part in parts) else None


def _in_place(base: list[Any], side: list[Any]) -> bool:
    """Whether no item moved: only one changed, or each kept a trait that was its alone."""
    if len(base) != len(side):
        return False
    changed = [(old, new) for old, new in zip(base, side, strict=True) if old != new]
    if len(changed) < 2:
        return True
    counts = Counter(trait for item in base for trait in _traits(item))
    for old, new in changed:
        telling = {trait for trait in _traits(new) if counts[trait] == 1}
        if not telling or not telling <= _traits(old):
            return False
    return True


def _replaced_apart(versions: Sequence[list[Any]]) -> bool:
    """A renamed item may be another item, so it takes no edit that was meant for the old one."""
    given = []
    for base, published, ours in zip(*versions, strict=True):
        if not _name(base) == _name(published) == _name(ours):
            given.append(_name(pick(base, published, ours)))
    names = list(filter(None, given))
    return len(set(names)) == len(names)  # or both sides gave one name to different items


def _traits(item: Any) -> set[Hashable]:
    if not isinstance(item, dict):
        return set()
    return {(key,) for key in item} | {
        pair for pair in item.items() if isinstance(pair[1], Hashable)
    }
