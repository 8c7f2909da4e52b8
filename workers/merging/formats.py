"""What a file's format adds to Git's line merge: fewer conflicts, and a check of the result."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from branchworker.workers.merging import keywise, notes
from branchworker.workers.merging.framing import Versions, merge_framed, split_lines
from branchworker.workers.merging.threeway import Change, Conflict, merge_sequences

MAX_STRUCTURED_BYTES = 1 << 20
MAX_NOTE_BYTES = 8 << 20

_NOTES = {b"md", b"markdown", b"org"}
_SYNTAXES = {
    b"json": "json_syntax",
    b"jsonc": "json_syntax",
    b"toml": "toml_syntax",
    b"yaml": "yaml_syntax",
    b"yml": "yaml_syntax",
}


def is_known(path: bytes) -> bool:
    return _suffix(path) in _NOTES or _suffix(path) in _SYNTAXES


def is_checked(path: bytes) -> bool:
    return _suffix(path) in _SYNTAXES


def resolve(path: bytes, base: bytes | None, published: bytes, ours: bytes) -> bytes | None:
    """Merges where Git's line merge conflicts. None is a conflict; `base` is None for new files."""
    suffix = _suffix(path)
    contents = (base or b"", published, ours)
    limit = MAX_NOTE_BYTES if suffix in _NOTES else MAX_STRUCTURED_BYTES
    is_keyed = suffix in _SYNTAXES and base is not None
    if not (is_keyed or suffix in _NOTES) or max(map(len, contents)) > limit:
        return None
    try:
        if is_keyed:
            merged = _merge_keys(suffix, Versions(*(it.decode() for it in contents))).encode()
        else:
            versions = Versions(*(it.decode(errors="surrogateescape") for it in contents))
            text = notes.merge(versions, both_new=base is None, merge_keys=_merge_keys)
            merged = text.encode(errors="surrogateescape")
    except (Conflict, ValueError, RecursionError):
        return None
    return merged if is_sound(path, merged, published, ours) else None


def union(base: bytes, published: bytes, ours: bytes) -> bytes | None:
    """Where lines conflict, all that either side has put there, the published ones first."""

    def both(_: list[str], first: list[Change[str]], second: list[Change[str]]) -> list[str]:
        return list(dict.fromkeys(line for change in first + second for line in change.new))

    def merge(versions: Versions) -> str:
        old, first, second = map(split_lines, versions)
        return "".join(merge_sequences(old, first, second, both))

    try:
        versions = Versions(*(it.decode("latin-1") for it in (base, published, ours)))
        return merge_framed(versions, merge).encode("latin-1")
    except Conflict:
        return None


def is_sound(path: bytes, merged: bytes, published: bytes, ours: bytes) -> bool:
    """False if both sides parse without a duplicate key, and the result does not."""
    suffix = _suffix(path)
    if suffix not in _SYNTAXES or max(map(len, (published, ours))) > MAX_STRUCTURED_BYTES:
        return True
    # The strictest dialect comes first: a merge of plain JSON may not gain a trailing comma.
    for check in _syntax(suffix).CHECKS:
        if _passes(check, merged):
            return True
        if _passes(check, published) and _passes(check, ours):
            return False
    return True


def _suffix(path: bytes) -> bytes:
    _, dot, suffix = path.rpartition(b".")
    return suffix.lower() if dot else b""


def _syntax(suffix: bytes) -> Any:
    """A parser is imported when its format is first met."""
    return import_module(f"{__package__}.{_SYNTAXES[suffix]}")


def _merge_keys(suffix: bytes, versions: Versions) -> str:
    if max(map(len, versions)) > MAX_STRUCTURED_BYTES:  # a note's front matter
        raise Conflict
    return keywise.merge(_syntax(suffix), versions)


def _passes(check: Callable[[str], object], content: bytes) -> bool:
    try:
        check(content.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return False
    return True
