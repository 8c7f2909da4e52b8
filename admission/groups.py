"""Signalling and reaping the process group of a Git command.

As PID 1 in a container, or as a subreaper, this process inherits the orphans of Git's helpers, and
they stay zombies unless it waits for them. It waits by group, so it takes no one else's children.
"""

import os
import time

from branchworker.system.processes import is_dead_orphan

_REAP_POLL = 0.002
_NEARBY_IDS = 64

# Groups with a member that outlived its command. Later commands come back for them.
_lingering: set[int] = set()


def send(group: int, signal: int) -> bool:
    """False if nobody is left in the group."""
    try:
        os.killpg(group, signal)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def reap(group: int, patience: float) -> None:
    """Collect the group's orphans, giving those that are dying `patience` seconds."""
    for earlier in list(_lingering):
        if _collect(earlier):
            _lingering.discard(earlier)
    deadline = time.monotonic() + patience
    while not _collect(group):
        if time.monotonic() >= deadline:
            _lingering.add(group)
            return
        time.sleep(_REAP_POLL)


def adopt_ssh_master(master: int) -> None:
    """ssh forks twice on its way to the background, and each fork leads a group of its own."""
    if master in _lingering or _collect(master):
        return
    _lingering.add(master)
    for pid in range(max(1, master - _NEARBY_IDS), master):
        if is_dead_orphan(pid, "ssh"):
            _collect(pid)


def _collect(group: int) -> bool:
    """True once no child of this process is left in the group."""
    try:
        while os.waitpid(-group, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return True
    return False


os.register_at_fork(after_in_child=_lingering.clear)
