"""Lets libgit2 read clones that Git has accepted. Its options are global to the process."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pygit2
from pygit2.enums import Option

# None of them changes how objects or files-based refs are read.
_EXTENSIONS = ["partialclone", "preciousobjects", "refstorage", "relativeworktrees"]
_vouching = threading.Lock()


@cache
def allow_extensions() -> None:
    extensions = list({*pygit2.option(Option.GET_EXTENSIONS), *_EXTENSIONS})
    pygit2.option(Option.SET_EXTENSIONS, extensions, len(extensions))


def is_foreign(*paths: Path) -> bool:
    return any(path.exists() and path.stat().st_uid != os.geteuid() for path in paths)


@contextmanager
def vouched_for() -> Iterator[None]:
    """For opening another account's clone. libgit2 knows only part of `safe.directory`."""
    with _vouching:
        before = pygit2.option(Option.GET_OWNER_VALIDATION)
        pygit2.option(Option.SET_OWNER_VALIDATION, False)
        try:
            yield
        finally:
            pygit2.option(Option.SET_OWNER_VALIDATION, before)
