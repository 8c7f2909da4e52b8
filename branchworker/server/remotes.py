"""Handlers with which the admin lists, adds and removes remotes."""

import re

from starlette.responses import Response

from branchworker.events.errors import InvalidInput, NotFound
from branchworker.events.text import listed, printable
from branchworker.server import tokens
from branchworker.server.calls import Call
from branchworker.server.config import Config, RemoteSettings
from branchworker.server.definitions import REMOTES, Definitions, row
from branchworker.server.replies import reply
from branchworker.server.roster import Configured, InUse
from branchworker.server.schemas import Done, Query, RemoteEntry
from branchworker.server.targets import changing, shown
from branchworker.server.tenants import Change
from branchworker.server.validation import blaming
from branchworker.workers.journal.definitions import Definition

_NAME = re.compile(r"\w[\w.@+-]{0,127}(?<!\.git)")  # a target takes `x.git` for a path


async def get_remotes(call: Call, _: Query) -> Response:
    now = call.parts.changeable.definitions
    return await call.report(
        lambda: [_entry(now, it) for it in sorted(now.merged.settings.remotes)]
    )


async def get_remote(call: Call, _: Query) -> Response:
    return await call.report(lambda: _entry(call.parts.changeable.definitions, call.name()))


async def put_remote(call: Call, _: Query) -> Response:
    def propose(now: Definitions) -> tuple[Change, Response]:
        _check_is_changeable(now, name)
        if now.file.remote(settings).endpoint.has_inline_secret:  # and it would get stored
            raise InvalidInput("url: holds a credential; name it with token_env or token_file")
        check_credential(now.file, settings)
        is_new = REMOTES + name not in now.stored
        if "branches" not in settings.model_fields_set and (
            now.given(REMOTES + name).get("branches") is not None
        ):
            raise InvalidInput("branches: is missing; repeat the list, or give null to allow all")
        rows = [row(REMOTES + name, settings.model_dump(exclude_unset=True))]
        return Change(rows), reply(_entry(now.after(rows), name), 201 if is_new else 200)

    if not _NAME.fullmatch(name := call.name()):
        raise InvalidInput("a remote's name is 1 to 128 letters, digits or . _ - @ +, with no .git")
    settings = await call.small_json(RemoteSettings)
    return await changing(call, propose)


async def delete_remote(call: Call, _: Query) -> Response:
    def propose(now: Definitions) -> tuple[Change, Response]:
        _check_is_changeable(now, name := call.name())
        if users := _entry(now, name).targets:
            raise InUse(f"remote {name} is used by {listed(users)}; move or delete those first")
        return Change([Definition(REMOTES + name)]), reply(Done("deleted"))

    return await changing(call, propose)


def _entry(now: Definitions, name: str) -> RemoteEntry:
    if (settings := now.merged.settings.remotes.get(name)) is None:
        raise NotFound(f"no remote is named '{printable(name[:200])}'")
    given = shown(dict(settings))
    if not (endpoint := now.file.remote(settings).endpoint).is_local:
        given["url"] = endpoint.url  # which has no password
    return RemoteEntry(name, name in now.file.settings.remotes, given, now.users_of(name))


def _check_is_changeable(now: Definitions, name: str) -> None:
    if name in now.file.settings.remotes:
        raise Configured(f"remote {name} is defined in {now.file.source}; change it there")


def check_credential(file: Config, settings: RemoteSettings) -> None:
    """A running target would take a missing one for an outage."""
    if (variable := settings.token_env) is not None:
        with blaming("token_env"):
            if variable in ("PGPASSWORD", file.settings.database_env):
                raise InvalidInput("that variable holds the database's password")
            tokens.from_variable(variable)
    if settings.token_file is not None:
        with blaming("token_file"):
            tokens.from_file(file.path(settings.token_file))
    if settings.ssh_key is not None and not file.path(settings.ssh_key).is_file():
        raise InvalidInput("ssh_key: there is no such file; give the path of a private key")
