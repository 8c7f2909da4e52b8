"""Bearer tokens: where they come from. Only their digests are kept."""

import hashlib
import os
import re
import secrets
from pathlib import Path

from branchworker.events.errors import InvalidInput, StateError
from branchworker.server.config import Config, Settings, TargetSettings
from branchworker.server.validation import blaming

_USABLE = re.compile(r"[!-~]{1,4096}")
_SURELY_A_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")  # anything else may be a token, pasted by mistake


def digest(token: str) -> str:
    """Callers are looked up by this, so the time that a lookup takes says nothing of a token."""
    return hashlib.sha256(token.encode()).hexdigest()


def generate() -> str:
    return f"bw_{secrets.token_urlsafe(32)}"


def configured(config: Config, settings: Settings | TargetSettings) -> str | None:
    if settings.token_env is not None and settings.token_file is not None:
        raise InvalidInput("give token_env or token_file, not both")
    if settings.token_env is not None:
        with blaming("token_env"):
            return from_variable(settings.token_env)
    if settings.token_file is not None:
        with blaming("token_file"):
            return from_file(config.path(settings.token_file))
    return None


def admin_file(state_dir: Path) -> Path:
    return state_dir / "admin-token"


def generated_for_admin(state_dir: Path) -> str:
    """Only with the turn to change targets, so that processes that start together agree."""
    if not (path := admin_file(state_dir)).exists():
        _write_privately(path, generate())
    return from_file(path)


def from_variable(name: str) -> str:
    shown = name if _SURELY_A_NAME.fullmatch(name) else "that it names"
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
