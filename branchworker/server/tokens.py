"""Bearer tokens: where they come from, and what each may do. Only their digests are kept."""

import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from branchworker.events.errors import InvalidInput, StateError
from branchworker.server.config import Config, Settings, TargetSettings
from branchworker.server.local_turn import local_turn
from branchworker.server.validation import blaming

_USABLE = re.compile(r"[!-~]{1,4096}")

ADMIN = ""  # as the owner of a token

Role = Literal["write", "read", "metrics"]
Digests = dict[Role, str]

_KEYS: dict[Role, str] = {"write": "token", "read": "read_token", "metrics": "metrics_token"}


class Grant(NamedTuple):
    owner: str  # a target, or ADMIN
    role: Role
    until: float | None = None  # once it has been replaced


class Ring(NamedTuple):
    """What the journal keeps of an owner's tokens, besides a target's main one."""

    read: str | None = None  # a generated token's digest
    retired: tuple[tuple[str, Role, float], ...] = ()

    def rotated(self, old: Digests, new: Digests, now: float, overlap: float) -> "Ring":
        """No earlier token of a role outlasts the overlap, so a rotation without one ends all."""
        end, changed = now + overlap, [it for it in _KEYS if old.get(it) != new.get(it)]
        retired = [
            (it, role, min(until, end) if role in changed else until)
            for it, role, until in self.retired
        ]
        retired += [(old[role], role, end) for role in changed if role in old]
        return self._replace(retired=tuple(it for it in retired if it[2] > now))

    def without(self, role: Role) -> "Ring":
        """Ends the overlaps of a role, even of one that has no token now."""
        return self._replace(retired=tuple(it for it in self.retired if it[1] != role))


def digest(token: str) -> str:
    """Callers are looked up by this, so the time that a lookup takes says nothing of a token."""
    return hashlib.sha256(token.encode()).hexdigest()


def generate() -> str:
    return f"bw_{secrets.token_urlsafe(32)}"


def configured(config: Config, settings: Settings | TargetSettings) -> Digests:
    digests: Digests = {}
    for role, key in _KEYS.items():
        variable, file = (getattr(settings, f"{key}_{it}", None) for it in ("env", "file"))
        if variable is not None and file is not None:
            raise InvalidInput(f"give {key}_env or {key}_file, not both")
        if variable is not None:
            with blaming(f"{key}_env"):
                digests[role] = digest(from_variable(variable))
        elif file is not None:
            with blaming(f"{key}_file"):
                digests[role] = digest(from_file(config.path(file)))
    return digests


def files(config: Config, settings: Settings | TargetSettings) -> list[Path]:
    named = (getattr(settings, f"{key}_file", None) for key in _KEYS.values())
    return [config.path(it) for it in named if it is not None]


def grants(owner: str, digests: Digests, ring: Ring) -> dict[str, Grant]:
    retired = {it: Grant(owner, role, until) for it, role, until in ring.retired}
    if len(set(digests.values())) < len(digests):
        raise InvalidInput("one token is given for two purposes; give each its own")
    return retired | {it: Grant(owner, role) for role, it in digests.items()}


def claim(
    taken: dict[str, Grant], owner: str, digests: Digests, ring: Ring, now: float
) -> dict[str, Grant]:
    """An owner's grants, which join those that are `taken`."""
    found = grants(owner, digests, ring).items()
    own = {key: it for key, it in found if it.until is None or it.until > now}
    for shared in own.keys() & taken.keys():
        other = f"target {taken[shared].owner}" if taken[shared].owner else "the admin"
        raise InvalidInput(f"its token is also that of {other}; give it one of its own")
    taken.update(own)
    return own


def current(held: Mapping[str, Grant]) -> dict[str, Digests]:
    """By owner, without the retired ones."""
    found: dict[str, Digests] = {}
    for key, it in held.items():
        if it.until is None:
            found.setdefault(it.owner, {})[it.role] = key
    return found


def replaced(old: Mapping[str, Digests], new: Mapping[str, Digests]) -> list[str]:
    """The names of the tokens that owners in both have changed or dropped."""
    return [
        f"targets.{owner}.{_KEYS[role]}" if owner else _KEYS[role]
        for owner, digests in new.items()
        for role, it in old.get(owner, {}).items()
        if digests.get(role) != it
    ]


def is_surely_a_name(variable: str) -> bool:
    """Anything else may be a token, pasted by mistake."""
    return re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable) is not None


def admin_file(state_dir: Path) -> Path:
    return state_dir / "admin-token"


def generated_for_admin(state_dir: Path) -> str:
    with local_turn(state_dir):
        if not (path := admin_file(state_dir)).exists():
            _write_privately(path, generate())
    return from_file(path)


def from_variable(name: str) -> str:
    shown = name if is_surely_a_name(name) else "that it names"
    return _checked(os.environ.get(name, ""), f"the environment variable {shown}")


def from_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return _checked(file.read(8192), str(path))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None


def _checked(token: str, source: str) -> str:
    if not (token := token.strip()):
        raise InvalidInput(f"{source} is empty or not set; put the token there")
    if not _USABLE.fullmatch(token):
        raise InvalidInput(f"{source} must hold one token, of ASCII characters without spaces")
    return token


def _write_privately(path: Path, line: str) -> None:
    """A crash leaves the old file or the new one, and only its owner can read either."""
    draft = path.with_name(f"{path.name}.new")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{line}\n".encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
    except OSError as error:
        raise StateError(f"cannot write {path}: {error.strerror}") from None
