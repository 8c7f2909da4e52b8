"""The files that hold the service's secrets, which no watched folder may publish."""

import re
from collections.abc import Iterable
from pathlib import Path

from branchworker.events.errors import InvalidInput
from branchworker.git_target import GitTarget
from branchworker.server import tokens
from branchworker.server.config import Config, TargetSettings
from branchworker.workers.publishing.remote import Remote

_DATABASE_PASSWORD = re.compile(r"password|:[^/].*@")


def of_service(config: Config) -> list[Path]:
    """The configuration is one, if a URL in it has a password."""
    settings, remotes = config.settings, config.remotes().values()
    files = tokens.files(config, settings)
    files += [file for it in settings.targets.values() for file in tokens.files(config, it)]
    files += [file for remote in remotes for file in _of_remote(remote)]
    if _DATABASE_PASSWORD.search(settings.database or "") or any(
        remote.endpoint.has_inline_secret for remote in remotes
    ):
        files.append(config.path_of_file)
    return files


def of_target(config: Config, settings: TargetSettings, definition: GitTarget) -> list[Path]:
    assert isinstance(definition.remote, Remote)
    return [*tokens.files(config, settings), *_of_remote(definition.remote)]


def check_outside(folder: Path, files: Iterable[Path]) -> None:
    for file in files:
        if file.resolve().is_relative_to(folder):
            raise InvalidInput(f"folder: it would publish the secret in {file}; move that file")


def _of_remote(remote: Remote) -> list[Path]:
    return [file for file in remote.local_files if not file.is_dir()]
