"""Temporary directories that are safe in a program that forks."""

import os
import shutil
import weakref
from pathlib import Path
from tempfile import mkdtemp


class ScratchDirectory:
    """As `TemporaryDirectory`, which a forked child would remove at exit, under its parent."""

    def __init__(self, prefix: str, dir: Path | None = None) -> None:
        self.name = mkdtemp(prefix=prefix, dir=dir)
        self.cleanup = weakref.finalize(self, _remove, self.name, os.getpid())

    def __enter__(self) -> str:
        return self.name

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def _remove(directory: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(directory, ignore_errors=True)
