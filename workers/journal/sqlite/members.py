"""Who has a state directory open. Each member holds a lock on a file that is named after it."""

import os
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from branchworker.events.errors import StateError
from branchworker.workers.clock import monotonic
from branchworker.workers.journal.members import LOOK_INTERVAL, SILENT_AFTER
from branchworker.workers.locks import FileLock, is_held

_FOLDER = "members"
RELEASE_LOCK = "lock"  # 0.1.0 takes it alone, and so cannot start beside a member


class Members:
    """Join only with the turn to write, so that no two take themselves for the first."""

    home = ""
    spreads = False  # they share the mirrors, and some live only for one command

    def __init__(self, state_dir: Path) -> None:
        self.own = int.from_bytes(os.urandom(7)) + 1
        self.peers: frozenset[int] = frozenset()
        self.met = {self.own}  # all that have been members beside this one
        self._folder = state_dir / _FOLDER
        self._signs: dict[int, tuple[int, float]] = {}  # each peer's last, and the silence since
        self._looked_at = monotonic()
        self._has_departures = False
        with ExitStack() as held:
            release_lock = held.enter_context(FileLock(state_dir / RELEASE_LOCK))
            if not release_lock.take(shared=True, wait=False):
                raise older_release(state_dir)
            self._presence = self._enter()
            self._held = held.pop_all()
        self.look()

    def is_present(self, member: int) -> bool:
        """Also if its process has been stopped."""
        return member == self.own or is_held(self._folder / str(member))

    @property
    def has_silent_peer(self) -> bool:
        return bool(self._silent())

    def is_live(self, member: int | None) -> bool:
        if member is None or member == self.own:
            return member is not None
        if not self.is_present(member):
            return False
        if member not in self.peers:
            self.look()
        return member not in self._silent()

    def is_live_peer(self, member: int | None) -> bool:
        return member in self.peers and member not in self._silent()

    def is_unheard_since(self, member: int | None, moment: float) -> bool:
        """A death shows at once."""
        return False

    def has_live_at(self, home: str) -> bool:
        return home == self.home

    def look(self) -> None:
        """See who is there, and give a sign of life."""
        before = self.peers - self._silent()
        # While this process was stopped itself, it could not have seen any sign.
        now, signs = monotonic(), {}
        watched, self._looked_at = min(now - self._looked_at, 2 * LOOK_INTERVAL), now
        with suppress(OSError):  # without its folder, the journal is out of place too
            if not os.fstat(self._presence.descriptor).st_nlink:  # a cleaner has removed it
                gone, self._presence = self._presence, self._enter()
                gone.close()
            for member in _listed(self._folder):
                if member != self.own and (sign := self._sign_of(member)) is not None:
                    last, silence = self._signs.get(member, (None, 0))
                    signs[member] = sign, silence + watched if sign == last else 0
            if signs:
                os.utime(self._presence.descriptor)
        self._signs, self.peers = signs, frozenset(signs)
        self.met |= self.peers
        self._has_departures |= bool(before - (self.peers - self._silent()))

    def take_departures(self) -> bool:
        departed, self._has_departures = self._has_departures, False
        return departed

    def leave(self) -> None:
        with suppress(OSError):
            (self._folder / str(self.own)).unlink()
        self._presence.close()
        self._held.close()

    def _silent(self) -> set[int]:
        return {member for member, (_, silence) in self._signs.items() if silence >= SILENT_AFTER}

    def _enter(self) -> FileLock:
        """Locked before it has its name, or a peer would remove it as a dead member's."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        unnamed = self._folder / f"{self.own}.new"
        presence = FileLock(unnamed)
        presence.take()
        unnamed.rename(self._folder / str(self.own))
        return presence

    def _sign_of(self, member: int) -> int | None:
        file = self._folder / str(member)
        with suppress(FileNotFoundError):
            if is_held(file):
                return file.stat().st_mtime_ns
            file.unlink()
        return None


def older_release(state_dir: Path) -> StateError:
    return StateError(
        f"the state directory {state_dir} is in use by an older release of branchworker, and its"
        " journal has to be migrated; stop that release first"
    )


def make_private(state_dir: Path) -> None:
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    info = state_dir.stat()
    # A directory such as /tmp is everybody's, even when root asks.
    if info.st_uid == os.getuid() and not info.st_mode & stat.S_ISVTX:
        state_dir.chmod(0o700)


def is_in_use(state_dir: Path) -> bool:
    return present_in(state_dir) != set()


def present_in(state_dir: Path) -> set[int] | None:
    """None while 0.1.0 has it, which is no member."""
    if is_held(state_dir / RELEASE_LOCK):
        return None
    folder = state_dir / _FOLDER
    return {it for it in _listed(folder) if is_held(folder / str(it))} if folder.is_dir() else set()


def _listed(folder: Path) -> list[int]:
    return [int(name) for name in os.listdir(folder) if name.isdecimal()]
