"""Where state lives when the user does not say."""

import hashlib
import os
import re
from pathlib import Path


def state_home() -> Path:
    from platformdirs import user_state_path  # `--help` does without it

    return user_state_path("branchworker")


def state_dir_for(folder: Path) -> Path:
    """Outside the folder, which is never written to."""
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:10]
    return state_home() / f"{name_for(folder)}-{digest}"


def name_for(folder: Path) -> str:
    """A valid target name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", folder.name).strip("-.")[:32] or "folder"


def local_history(state_dir: Path) -> Path:
    """The bare repository that takes the commits when no remote is named."""
    return state_dir / "remote.git"


def is_local_history(repository: Path) -> bool:
    return repository == local_history(repository.parent) and has_state(repository.parent)


def has_state(state_dir: Path) -> bool:
    return has_own_journal(state_dir) or is_replica(state_dir)


def has_own_journal(state_dir: Path) -> bool:
    return os.path.exists(state_dir / "journal.sqlite3")


def is_replica(state_dir: Path) -> bool:
    """Whether its journal is in PostgreSQL."""
    return os.path.isfile(state_dir / "replica")


def default_service_dir() -> Path:
    return state_home() / "service"
