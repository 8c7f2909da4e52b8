"""One ssh connection for many commands, through OpenSSH's ControlMaster.

The first command leaves a master behind. ssh itself replaces one that has gone, and ends one whose
link is dead or that nobody uses.
"""

import hashlib
import os
import re
import shlex
import shutil
import socket
import struct
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from branchworker.admission import groups
from branchworker.admission.cancellation import Cancellation
from branchworker.admission.ssh_config import files_of, include

IDLE_SECONDS = 30
ALIVE_INTERVAL = 5  # a dead link is given up after three of them

_UNSET = "/branchworker-unset"
_DESTINATION = re.compile(r"[\w+]+://([^/]*)|((?:\[[^]]*\]|[^:])*)")
_LONGEST_SOCKET_PATH = 103 - 17  # macOS's limit, less the suffix under which ssh binds it

# From OpenSSH's PROTOCOL.mux.
_HELLO = struct.pack(">III", 8, 1, 4)
_ALIVE_CHECK = struct.pack(">III", 8, 0x10000004, 0)
_TERMINATE = struct.pack(">III", 8, 0x10000005, 0)
_STOP_LISTENING = struct.pack(">III", 8, 0x10000009, 0)
_ALIVE = struct.pack(">III", 12, 0x80000005, 0)  # and then the master's process id

Shell = Callable[[str], str]


class SshConnections:
    """Until `close`, commands that are given `cancellation` share their ssh connections."""

    def __init__(self, cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self._start_anew()
        _open[cancellation] = self

    def _start_anew(self) -> None:
        self._directory: Path | None = None
        self._lock = threading.Lock()

    @staticmethod
    def of(cancellation: Cancellation) -> "SshConnections | None":
        return _open.get(cancellation)

    def close(self) -> None:
        """Call it once the commands have ended."""
        _open.pop(self._cancellation, None)
        if self._directory is not None:
            for master in self._directory.glob("*@*"):
                _ask(master, _TERMINATE)
            shutil.rmtree(self._directory, ignore_errors=True)

    def settings(self, command: str, url: str, cwd: Path | None, shell: Shell) -> str:
        """What `ssh -G` says, under defaults of ours that show where the user has made a choice."""
        with tempfile.NamedTemporaryFile("w", dir=self._private_directory()) as config:
            config.writelines(f"{include(file)}\n" for file in files_of(command, cwd))
            defaults = ["ControlMaster auto", f"ControlPath {_UNSET}", *_keep_alive()]
            config.writelines(f"{line}\n" for line in defaults)
            config.flush()
            question = shlex.join(["-G", "-F", config.name, f"ssh://{_destination(url)}"])
            return shell(f"{command} {question}")

    def socket_for(
        self, by_url: Mapping[str, list[str]], cwd: Path | None, environment: Mapping[str, str]
    ) -> Path | None:
        """A ControlPath that differs with each way to log in. None if ssh could not bind it."""
        settings = [line for lines in by_url.values() for line in lines]
        keys = [it.partition(" ")[2] for it in settings if it.startswith("identityfile ")]
        versions = [_version(Path(cwd or "", os.path.expanduser(key))) for key in keys]
        login = repr((settings, versions, environment.get("SSH_AUTH_SOCK")))
        name = hashlib.sha256(login.encode()).hexdigest()[:16]
        # A submodule or LFS may lead Git to another host or alias than these.
        path = self._private_directory() / f"{name}%r@%n:%p"
        longest = max(
            len(os.fsencode(f"{path.parent}/{name}{_expanded(url, lines)}"))
            for url, lines in by_url.items()
        )
        plain = re.fullmatch(r"[\w./-]+", str(path.parent))  # ssh would expand % and $
        return path if plain and longest <= _LONGEST_SOCKET_PATH else None

    def _private_directory(self) -> Path:
        """Made again if a cleaner of old files has removed it."""
        with self._lock:
            with suppress(FileNotFoundError):
                if self._directory and self._directory.lstat().st_uid == os.geteuid():
                    return self._directory
            self._directory = Path(tempfile.mkdtemp(prefix="bw-ssh-"))
            return self._directory


def sharing_options(path: Path, settings: Collection[list[str]]) -> str:
    """`-S` wins over any ControlPath before it. The user's own keep-alive values stand."""
    unchosen = [it for it in _keep_alive() if all(it in lines for lines in settings)]
    options = ["ControlMaster auto", f"ControlPersist {IDLE_SECONDS}", *unchosen]
    return shlex.join([*(f"-o{it.replace(' ', '=')}" for it in options), "-S", str(path)])


def host_of(url: str) -> str:
    """As ssh's `%n` has it."""
    host = re.sub(r"[][]", "", _destination(url)).rpartition("@")[2]
    has_port = host.count(":") == 1 or "]:" in _destination(url)
    return host.rpartition(":")[0] if has_port else host


def forbids_sharing(settings: list[str]) -> bool:
    has_path = any(it.startswith("controlpath ") for it in settings)
    return not has_path or "controlmaster false" in settings


def has_own_path(settings: list[str]) -> bool:
    return f"controlpath {_UNSET}" not in settings


def adopt(path: Path) -> None:
    """A master leaves Git's process group for its own, and PID 1 must reap it all the same."""
    for master in _masters(path):
        if (reply := _ask(master, _ALIVE_CHECK)).startswith(_ALIVE):
            groups.adopt_ssh_master(int.from_bytes(reply.removeprefix(_ALIVE)))


def retire(path: Path) -> None:
    """Commands under way finish, and the next one logs in again."""
    for master in _masters(path):
        _ask(master, _STOP_LISTENING)


def _masters(path: Path) -> Iterator[Path]:
    return path.parent.glob(path.name.partition("%")[0] + "*")


def _ask(master: Path, request: bytes) -> bytes:
    """As `ssh -O` does, without a process that would have to wait for a slot."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as control:
        control.settimeout(1)
        control.connect(str(master))
        control.sendall(_HELLO + request)
        with control.makefile("rb") as replies:
            replies.read(int.from_bytes(replies.read(4)))  # its own hello
            return (size := replies.read(4)) + replies.read(int.from_bytes(size))
    return b""


def _keep_alive() -> list[str]:
    """Spelled as by `ssh -G`."""
    return [f"serveraliveinterval {ALIVE_INTERVAL}", "serveralivecountmax 2"]


def _expanded(url: str, settings: list[str]) -> str:
    """What ssh makes of `%r@%n:%p`."""
    values = dict(line.partition(" ")[::2] for line in settings)
    return f"{values.get('user')}@{host_of(url)}:{values.get('port')}"


def _destination(url: str) -> str:
    found = _DESTINATION.match(url)
    assert found is not None
    return found[1] or found[2]


def _version(key: Path) -> tuple[int, ...] | None:
    try:
        status = key.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns


def _leave_connections_to_parent() -> None:
    for connections in _open.values():
        connections._start_anew()


_open: dict[Cancellation, SshConnections] = {}
os.register_at_fork(after_in_child=_leave_connections_to_parent)
