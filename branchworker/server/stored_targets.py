"""The file in which 0.1.0 stored the targets that were added over HTTP."""

import json
from pathlib import Path
from typing import Any, Literal

from branchworker.events.errors import StateError
from branchworker.server.definitions import row
from branchworker.server.local_turn import local_turn
from branchworker.server.validation import Model, validated
from branchworker.workers.journal.definitions import Definition
from branchworker.workers.journal.interface import Journal

FILE_NAME = "targets.json"


class _StoredTarget(Model):
    settings: dict[str, Any]  # checked at its start, so that a bad one stops no other
    token_sha256: str | None = None


class _File(Model):
    format: Literal[1]
    targets: dict[str, _StoredTarget]


def migrate(journal: Journal) -> None:
    with local_turn(journal.state_dir):
        _migrate(journal)


def _migrate(journal: Journal) -> None:
    """The file goes last, so after a crash this is done again."""
    if (path := journal.state_dir / FILE_NAME).exists():
        journal.adopt_definitions(in_file(journal.state_dir)).result()
        path.unlink()


def in_file(state_dir: Path) -> list[Definition]:
    path = state_dir / FILE_NAME
    try:
        targets = validated(_File, json.loads(path.read_bytes())).targets
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise StateError(
            f"{path} is damaged ({error}); restore it, or move it away to start without the"
            " targets that were added over HTTP"
        ) from None
    return [row(name, it.settings, it.token_sha256) for name, it in targets.items()]
