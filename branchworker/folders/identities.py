"""Who a folder's edits are attributed to when nobody is named."""

import os
import pwd
import socket
from collections.abc import Mapping
from functools import cache

from branchworker.events.authors import split_author


@cache
def owner(uid: int) -> str:
    try:
        account = pwd.getpwuid(uid)
        login, name = account.pw_name, account.pw_gecos.partition(",")[0]
    except KeyError:
        login, name = str(uid), ""
    return f"{_cleaned(name) or login} <{login}@{socket.gethostname()}>"


def users_identity(settings: Mapping[str, str]) -> str:
    """The identity that `git commit` would use, or else the account's."""

    def configured(key: str) -> str:
        in_config = settings.get(f"author.{key}") or settings.get(f"user.{key}", "")
        return _cleaned(os.getenv(f"GIT_AUTHOR_{key.upper()}") or in_config)

    name, email = split_author(owner(os.getuid()))
    email = configured("email") or _cleaned(os.getenv("EMAIL", "")) or email
    return f"{configured('name') or name} <{email}>"


def _cleaned(text: str) -> str:
    return "".join(it for it in text if it.isprintable() and it not in "<>").strip()
