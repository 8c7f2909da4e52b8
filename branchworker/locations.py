"""Where state lives when the user does not say."""

import hashlib
import os
import re
from pathlib import Path


def state_home() -> Path:
    configured = os.getenv("XDG_STATE_HOME", "")
    base = Path(configured) if os.path.isabs(configured) else Path.home() / ".local" / "state"
    return base / "branchworker"


def state_dir_for(folder: Path) -> Path:
    """Outside the folder, which is never written to."""
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:10]
    return state_home() / f"{name_for(folder)}-{digest}"


def name_for(folder: Path) -> str:
    """A valid target name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", folder.name).strip("-.")[:32] or "folder"


def default_service_dir() -> Path:
    return state_home() / "service"
