"""What a target is, checked when it is made."""

import os
import re
from dataclasses import dataclass

from branchworker.events.durations import seconds
from branchworker.events.errors import InvalidInput
from branchworker.events.messages import check_template
from branchworker.events.paths import parse_prefix
from branchworker.settings import DEFAULT_MAX_WINDOW, TargetOptions
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.submissions import Policy

_NAME = re.compile(r"\w[\w.@+-]{0,127}")


@dataclass(frozen=True)
class _Required:
    name: str
    remote: str | os.PathLike[str] | Remote


@dataclass(frozen=True)
class GitTarget(TargetOptions, _Required):  # the last base's fields come first
    """A directory on a branch of a remote.

    An absent branch starts from `parent_branch`, or else from the remote's HEAD.
    `message` is the template of commit messages.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.remote, Remote):
            object.__setattr__(self, "remote", Remote(self.remote))  # whose repr hides passwords
        super().__post_init__()
        self.policy()

    def policy(self) -> Policy:
        return draft_policy(self.name, self)


def draft_policy(name: str, options: TargetOptions) -> Policy:
    """The journal gives it its id."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInput(
            f"target name {name!r} must be 1 to 128 letters, digits or . _ - @ +,"
            " and start with a letter or a digit"
        )
    silence, limit = seconds(options.window), options.max_window
    # Only a limit that was asked for may cut a longer window short.
    age = max(DEFAULT_MAX_WINDOW, silence) if limit is None else seconds(limit)
    template = check_template(options.message)
    return Policy(0, name, parse_prefix(options.path), silence, age, options.on_conflict, template)
