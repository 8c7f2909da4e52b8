"""Who a folder's edits are attributed to and committed by when nobody is named."""

import os
import pwd
import socket
from collections.abc import Callable, Mapping
from functools import cache

from branchworker.admission import WorkClass
from branchworker.events.authors import split_author
from branchworker.folders.file_reader import stamp_of
from branchworker.folders.git_files import user_config_files
from branchworker.workers.backlog import Committing
from branchworker.workers.repository import Repository, is_true

_FOR_SIGNING = ("commit.gpgsign", "user.signingkey", "gpg.")


@cache
def owner(uid: int) -> str:
    try:
        account = pwd.getpwuid(uid)
        login, name = account.pw_name, account.pw_gecos.partition(",")[0]
    except KeyError:
        login, name = str(uid), ""
    return f"{_cleaned(name) or login} <{login}@{socket.gethostname()}>"


def users_identity(settings: Mapping[str, str], role: str = "author") -> str:
    """The identity that `git commit` would use, or else the account's."""

    def configured(key: str) -> str:
        in_config = settings.get(f"{role}.{key}") or settings.get(f"user.{key}", "")
        return _cleaned(os.getenv(f"GIT_{role}_{key}".upper()) or in_config)

    name, email = split_author(owner(os.getuid()))
    email = configured("email") or _cleaned(os.getenv("EMAIL", "")) or email
    return f"{configured('name') or name} <{email}>"


class UsersSettings:
    """How the user's own `git commit` would commit, read again when their settings change."""

    def __init__(self, repository: Callable[[], Repository]) -> None:
        self._repository = repository
        self._known: tuple[list[bytes], Committing] | None = None

    def committing(self, afresh: bool) -> Committing:
        stamps = [stamp_of(os.stat(it)) for it in user_config_files() if os.path.exists(it)]
        if afresh or self._known is None or self._known[0] != stamps:
            settings = self._repository().settings(WorkClass.INTERACTIVE)
            signing = None
            if is_true(settings.get("commit.gpgsign", "")):
                signing = tuple(it for it in settings.items() if it[0].startswith(_FOR_SIGNING))
            self._known = stamps, Committing(users_identity(settings, "committer"), signing)
        return self._known[1]


def _cleaned(text: str) -> str:
    return "".join(it for it in text if it.isprintable() and it not in "<>").strip()
