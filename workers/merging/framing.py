"""A text's BOM, line ending and final newline, which merge apart from its lines."""

from collections.abc import Callable
from typing import NamedTuple

from branchworker.workers.merging.threeway import pick

BOM = "\ufeff"


class Versions(NamedTuple):
    base: str
    published: str
    ours: str


def merge_framed(versions: Versions, merge: Callable[[Versions], str]) -> str:
    """Calls `merge` on texts that have no BOM, and whose last lines are complete."""
    bom = pick(*(text.startswith(BOM) for text in versions))
    texts = [text.removeprefix(BOM) for text in versions]
    unfinished = pick(*(text[-1:] not in ("", "\n") for text in texts))

    endings = [_ending(text) for text in texts]
    usual = next(filter(None, endings), "\n")
    # Where a version mixes its endings, they are part of its lines.
    uniform = all(text.count("\r\n") in (0, text.count("\n")) for text in texts)
    if uniform:
        texts = [text.replace("\r\n", "\n") for text in texts]
    last = "\n" if uniform else usual
    merged = merge(Versions(*(text + last * (text[-1:] not in ("", "\n")) for text in texts)))

    if unfinished:
        merged = merged.removesuffix(last if merged.endswith(last) else "\n")
    if uniform:
        merged = merged.replace("\n", pick(*(ending or usual for ending in endings)))
    return BOM * bom + merged


def split_lines(text: str) -> list[str]:
    """The complete lines, as Git sees them: `str.splitlines` also breaks at form feeds."""
    return [line + "\n" for line in text.split("\n")[:-1]]


def _ending(text: str) -> str | None:
    before, newline, _ = text.rpartition("\n")
    return "\r\n" if before.endswith("\r") else newline or None
