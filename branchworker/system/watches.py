"""What inotify offers beyond other systems' file events."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from branchworker import system


def observer_options() -> dict[str, Any]:
    """Full events tell what was moved out from what was deleted."""
    return {"generate_full_events": True} if system.LINUX else {}


def reports_closing() -> bool:
    """Otherwise a save is over once the file has been quiet for a moment."""
    return system.LINUX


def watch_limit() -> int | None:
    """How many directories all of a user's programs may watch, where there is such a limit."""
    with suppress(OSError):
        if system.LINUX:
            return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
    return None
