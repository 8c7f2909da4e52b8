"""Reading the configuration file and the token files again, in every process."""

import asyncio
from dataclasses import replace

from loguru import logger
from starlette.responses import Response

from branchworker.events.text import listed, printable
from branchworker.server import tokens
from branchworker.server.calls import Call
from branchworker.server.definitions import RELOAD, Definitions, row
from branchworker.server.remotes import check_credential
from branchworker.server.replies import reply
from branchworker.server.schemas import OverlapQuery, Reloaded
from branchworker.server.tenants import Change, Tenants
from branchworker.server.validation import blaming


async def post_reload(call: Call, query: OverlapQuery) -> Response:
    reloaded = await asyncio.to_thread(reload, call.parts.changeable, query.overlap)
    call.parts.event_stream.end_revoked()
    return reply(reloaded)


def reload(tenants: Tenants, overlap: float = 0) -> Reloaded:
    def propose(now: Definitions) -> tuple[Change, tuple[list[str], dict[str, tokens.Digests]]]:
        file = now.file.reloaded()
        for name, settings in file.settings.remotes.items():
            if settings != now.file.settings.remotes.get(name):
                with blaming(f"{file.source}: remotes.{printable(name)}"):
                    check_credential(file, settings)
        rows = [*now.after((), file).overridden(), row(RELOAD, {})]
        change = replace(tenants.reloading(file), rows=rows, overlap=overlap)
        return change, (
            tenants.config_at_start.needs_restart(file),
            tokens.current(tenants.grants()),
        )

    keys, old = tenants.change(propose)
    logger.info("Reloaded the configuration")
    if keys:
        logger.warning("A restart is needed for the change of {}", listed(keys, most=20))
    return Reloaded("reloaded", keys, tokens.replaced(old, tokens.current(tenants.grants())))
