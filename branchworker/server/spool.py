"""Large files on their way to readers: on disk, and only once however many are reading."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator

from branchworker.reads.files import File
from branchworker.server.replies import busy

BYTES_PER_TARGET = 1 << 30
_CHUNK = 256 << 10


class Spooled:
    """The copy goes with its last reader."""

    def __init__(self, file: File, size: int) -> None:
        self.size = size
        self._copy = file.copy()
        weakref.finalize(self, self._copy.close)

    async def chunks(self) -> AsyncIterator[bytes]:
        for start in range(0, self.size, _CHUNK):
            yield await asyncio.to_thread(self._chunk, start)

    def _chunk(self, start: int) -> bytes:
        return os.pread(self._copy.fileno(), _CHUNK, start)


class Spool:
    """One target's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files = weakref.WeakValueDictionary[str, Spooled]()

    def hold(self, file: File, size: int) -> Spooled:
        """Blocks."""
        with self._lock:
            if (spooled := self._files.get(file.oid)) is None:
                held = sum(it.size for it in self._files.values())
                if held and held + size > BYTES_PER_TARGET:
                    raise busy("too many of this target's large files are being read")
                spooled = self._files[file.oid] = Spooled(file, size)
            return spooled
