"""Where Git looks outside a repository for attributes and for the user's settings."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from branchworker.admission import WorkClass, run_git


def user_config_files() -> list[str]:
    return [os.getenv("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"), _xdg("config")]


def outer_attribute_files(settings: Mapping[str, str]) -> list[str] | None:
    """None if the settings name a source of their own."""
    if "core.attributesfile" in settings or "attr.tree" in settings or os.getenv("GIT_ATTR_SOURCE"):
        return None
    return [_xdg("attributes"), *_system_attribute_files()]


@cache
def _system_attribute_files() -> list[str]:
    """Git 2.39 cannot be asked, but the file is in an `etc` at or above its own programs."""
    programs = os.fsdecode(run_git(["--exec-path"], work=WorkClass.LIFECYCLE).stdout).strip()
    return [str(prefix / "etc" / "gitattributes") for prefix in Path(programs).parents]


def _xdg(name: str) -> str:
    return f"{os.getenv('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/git/{name}"
