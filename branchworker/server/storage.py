"""The targets that were added over HTTP, kept in the state directory."""

import json
import os
from pathlib import Path
from typing import Literal

from branchworker.events.errors import StateError
from branchworker.server.config import TargetSettings
from branchworker.server.validation import Model, validated

FILE_NAME = "targets.json"
_FORMAT: Literal[1] = 1


class StoredTarget(Model):
    settings: TargetSettings
    token_sha256: str | None = None  # of a generated token


class _File(Model):
    format: Literal[1]
    targets: dict[str, StoredTarget]


def load(state_dir: Path) -> dict[str, StoredTarget]:
    path = state_dir / FILE_NAME
    try:
        data = json.loads(path.read_bytes())
        found = data.get("format") if isinstance(data, dict) else None
        if isinstance(found, int) and found > _FORMAT:
            raise StateError(
                f"{path} has format {found}, and this release reads up to {_FORMAT};"
                " upgrade branchworker"
            )
        return validated(_File, data).targets
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise StateError(
            f"{path} is damaged ({error}); restore it, or move it away to start without the"
            " targets that were added over HTTP"
        ) from None


def save(state_dir: Path, targets: dict[str, StoredTarget]) -> None:
    document = _File(format=_FORMAT, targets=targets).model_dump(exclude_unset=True)
    # Unlike pydantic's encoder, this one can write a path that is not UTF-8.
    write_privately(state_dir / FILE_NAME, json.dumps(document))


def write_privately(path: Path, line: str) -> None:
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
