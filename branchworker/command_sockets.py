"""The sockets on which `watch` and `serve` answer the command line: one for each process.

Whoever can reach one is the admin, so they lie in a private directory.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from branchworker.system.sockets import socket_address

if TYPE_CHECKING:
    from branchworker.service import Service

_FOLDER = "sockets"


def sockets_in(state_dir: Path) -> list[Path]:
    """Those of processes that were killed are among them."""
    return sorted((state_dir / _FOLDER).glob("*"))


@contextmanager
def member_socket(service: "Service") -> Iterator[socket.socket]:
    journal, found = service.context.journal, sockets_in(service.state_dir)
    journal.catch_up(sliced=False)  # after the listing, so that it knows of each one's process
    for path in found:
        if path.name not in map(str, journal.members.peers):
            path.unlink(missing_ok=True)
    (service.state_dir / "control.sock").unlink(missing_ok=True)  # left by a killed 0.1.0
    (folder := service.state_dir / _FOLDER).mkdir(mode=0o700, exist_ok=True)
    with listening(folder / str(journal.members.own)) as listener:
        yield listener


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        with socket_address(path) as address:
            listener.bind(address)
        try:
            path.chmod(0o600)
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)


def connect(connection: socket.socket, path: Path) -> None:
    with socket_address(path) as address:
        connection.connect(address)
