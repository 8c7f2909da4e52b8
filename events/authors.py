"""Authors, written `Name <email>`."""

import re
from functools import lru_cache

from branchworker.events.errors import InvalidInput

NO_AUTHOR = ""
SERVICE_IDENTITY = "branchworker <branchworker@localhost>"

_LONGEST = 1000
_NO_NAME = " .,:;\"'\\"
_PART = "[^<>\x00-\x1f\x7f\ud800-\udfff]"
_IDENTITY = re.compile(f"({_PART}+)<({_PART}*)>")


def parse_author(author: object) -> str:
    """One spelling per identity, so that stray spaces do not close a window."""
    if author is None:
        return NO_AUTHOR
    if not isinstance(author, str) or len(author) > _LONGEST:
        raise InvalidInput(f'an author is "Name <email>", in at most {_LONGEST:,} characters')
    return _normalized(author)


@lru_cache(maxsize=4096)
def _normalized(author: str) -> str:
    found = _IDENTITY.fullmatch(author.strip())
    if found is None:
        raise InvalidInput(f'author {author!r} is not of the form "Name <email>"')
    if not found[1].strip().strip(_NO_NAME):
        raise InvalidInput(f"author {author!r} has a name of punctuation alone, which Git refuses")
    return f"{found[1].strip()} <{found[2].strip()}>"


def split_author(author: str) -> tuple[str, str]:
    name, _, email = author.rpartition("<")
    return name.strip(), email.removesuffix(">")
