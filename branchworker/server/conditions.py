"""What a request's headers ask of a file: conditions as in RFC 9110, and how fresh it must be."""

import re

from starlette.datastructures import Headers

from branchworker.events.edits import ABSENT, Expectation
from branchworker.events.errors import InvalidInput

# A blob id without its quotes can mean only one thing.
_TAG = re.compile(r'[ \t,]*(W/)?(?:"([^"]*)"|([0-9a-f]{40}))[ \t]*(?:,[ \t,]*|\Z)')
_BLOB = re.compile("[0-9a-f]{40}")
_MAX_AGE = re.compile(r'max-age="?([0-9]{1,18})"?')
_MOST_TAGS = 100


def tag_of(oid: str) -> str:
    return f'"{oid}"'


def if_match(headers: Headers) -> Expectation | None:
    if (value := _joined(headers, "If-Match")) is None:
        return None
    if value == "*":
        return Expectation.none_of([ABSENT])
    return Expectation.one_of(_blobs("If-Match", value, weak=False))


def if_none_match(headers: Headers) -> Expectation | None:
    if (value := _joined(headers, "If-None-Match")) is None:
        return None
    if value == "*":
        return Expectation.one_of([ABSENT])
    return Expectation.none_of(_blobs("If-None-Match", value, weak=True))


def expectation(headers: Headers) -> Expectation | None:
    """For a write, which both headers must allow."""
    first, second = if_match(headers), if_none_match(headers)
    return first & second if first and second else first or second


def max_age(headers: Headers) -> int:
    directives = [it.strip() for it in (_joined(headers, "Cache-Control") or "").lower().split(",")]
    ages = [int(found[1]) for it in directives if (found := _MAX_AGE.fullmatch(it))]
    return 0 if "no-cache" in directives else min(ages, default=0)


def _joined(headers: Headers, name: str) -> str | None:
    return ",".join(lines).strip() if (lines := headers.getlist(name)) else None


def _blobs(name: str, value: str, *, weak: bool) -> set[str]:
    """Other tags match no file. Nor does a weak one, unless the comparison is `weak`."""
    blobs, position = set(), 0
    for _ in range(_MOST_TAGS):
        if (found := _TAG.match(value, position)) is None:
            break
        tag, position = found[2] or found[3] or "", found.end()
        if _BLOB.fullmatch(tag) and tag != ABSENT and (weak or not found[1]):
            blobs.add(tag)
        if position == len(value):
            return blobs
    raise InvalidInput(f"{name} must be * or up to {_MOST_TAGS} ETags, each in double quotes")
