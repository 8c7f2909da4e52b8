"""What is mounted at, above and inside a folder. Where there is no table, nothing is."""

import os
import re
from pathlib import Path

from branchworker import system

_TABLE = Path("/proc/self/mounts")
_REMOTE_FILESYSTEMS = re.compile(
    rb"nfs\d?|cifs|smb\w*|9p|afs|ceph|virtiofs|vboxsf|fuse\..*|afpfs|webdav|macfuse|fusefs.*"
)
_ESCAPE = re.compile(rb"\\([0-7]{3})")


def mounts_inside(directory: Path) -> list[bytes]:
    """Relative to it. Mounting and unmounting give no event."""
    prefix = os.fsencode(directory).rstrip(b"/") + b"/"
    return sorted(it.removeprefix(prefix) for it in _kinds() if it.startswith(prefix))


def is_on_remote_filesystem(directory: Path) -> bool:
    """Changes that other machines make there give no events."""
    kinds = _kinds()
    above = map(os.fsencode, (directory, *directory.parents))
    kind = next((kinds[it] for it in above if it in kinds), b"")
    return _REMOTE_FILESYSTEMS.fullmatch(kind) is not None


def _kinds() -> dict[bytes, bytes]:
    """The type of filesystem at each mount point."""
    if not system.LINUX:
        import psutil

        mounted = psutil.disk_partitions(all=True)
        return {os.fsencode(it.mountpoint): os.fsencode(it.fstype) for it in mounted}
    try:
        rows = [line.split(b" ") for line in _TABLE.read_bytes().split(b"\n") if line]
    except OSError:
        return {}
    return {_ESCAPE.sub(lambda it: bytes([int(it[1], 8)]), row[1]): row[2] for row in rows}
