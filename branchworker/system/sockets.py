"""Unix sockets in directories of any depth."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from branchworker import system

_LONGEST_ADDRESS = 103  # macOS's limit, and Linux's is 107


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """What to bind or connect to, inside the block. Raises OSError."""
    with ExitStack() as stack:
        if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
            yield str(path)
        elif system.LINUX:
            stack.callback(os.close, directory := os.open(path.parent, os.O_RDONLY))
            yield f"/proc/self/fd/{directory}/{path.name}"
        else:
            from tempfile import mkdtemp

            stack.callback(os.rmdir, private := mkdtemp(dir="/tmp"))  # $TMPDIR may be deep too
            os.symlink(path.parent.absolute(), link := f"{private}/d")
            stack.callback(os.unlink, link)
            yield f"{link}/{path.name}"
