"""What a target is, checked when it is made."""

import os
import re
from dataclasses import KW_ONLY, dataclass
from typing import get_args

from branchworker.events.durations import Duration, seconds
from branchworker.events.errors import InvalidInput
from branchworker.events.messages import DEFAULT_TEMPLATE, check_template
from branchworker.events.outcomes import OnConflict
from branchworker.events.paths import parse_branch, parse_prefix
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.submissions import Policy

DEFAULT_WINDOW = 5.0
DEFAULT_MAX_WINDOW = 60.0

_NAME = re.compile(r"\w[\w.@+-]{0,127}")


@dataclass(frozen=True)
class GitTarget:
    """A directory on a branch of a remote.

    An absent branch starts from `parent_branch`, or else from the remote's HEAD.
    `message` is the template of commit messages.
    """

    name: str
    remote: str | os.PathLike[str] | Remote
    branch: str = "main"
    path: str = ""
    _: KW_ONLY
    window: Duration = DEFAULT_WINDOW
    max_window: Duration | None = None
    parent_branch: str | None = None
    on_conflict: OnConflict = "merge"
    message: str = DEFAULT_TEMPLATE

    def __post_init__(self) -> None:
        if not isinstance(self.remote, Remote):
            object.__setattr__(self, "remote", Remote(self.remote))  # whose repr hides passwords
        parse_branch(self.branch)
        if self.parent_branch is not None:
            parse_branch(self.parent_branch)
        self.policy()

    def policy(self) -> Policy:
        return draft_policy(
            self.name, self.path, self.window, self.max_window, self.on_conflict, self.message
        )


def draft_policy(
    name: str,
    path: str,
    window: Duration,
    max_window: Duration | None,
    on_conflict: OnConflict,
    template: str,
) -> Policy:
    """The journal gives it its id."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInput(
            f"target name {name!r} must be 1 to 128 letters, digits or . _ - @ +,"
            " and start with a letter or a digit"
        )
    check_on_conflict(on_conflict)
    silence = seconds(window, "window")
    # Only a limit that was asked for may cut a longer window short.
    age = max(DEFAULT_MAX_WINDOW, silence) if max_window is None else max_window
    return Policy(
        0, name, parse_prefix(path), silence, seconds(age, "max_window"), on_conflict,
        check_template(template),
    )  # fmt: skip


def check_on_conflict(policy: OnConflict) -> OnConflict:
    if policy not in get_args(OnConflict):
        raise InvalidInput(f"on_conflict is merge, keep_both, overwrite or refuse, not {policy!r}")
    return policy
