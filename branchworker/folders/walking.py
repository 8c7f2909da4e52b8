"""`os.walk` that leaves out what is far too deep to publish. In Python 3.11 it recurses."""

import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from branchworker.events.paths import MAX_DEPTH

_DEEPEST = 2 * MAX_DEPTH  # from the root of the filesystem


def walk(top: Any, **options: Any) -> Iterator[tuple[Any, list[Any], list[Any]]]:
    for directory, subdirectories, files in os.walk(top, **options):
        if os.fsencode(directory).count(b"/") >= _DEEPEST:
            subdirectories.clear()
        yield directory, subdirectories, files


def bound_watchdog() -> None:
    """It walks on threads that all folders share, and has no option for depth."""
    for name in ("watchdog.events", "watchdog.observers.inotify"):
        if name in sys.modules:
            vars(sys.modules[name])["os"] = SimpleNamespace(**vars(os) | {"walk": walk})
