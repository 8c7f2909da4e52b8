"""Write from asyncio, where concurrent calls share an fsync: python examples/async_edits.py"""

import asyncio
from tempfile import TemporaryDirectory

from branchworker import GitTarget, Service, Target
from branchworker.testing import TemporaryRemote


async def edit(site: Target) -> None:
    receipts = await asyncio.gather(*(site.aio.write(f"{n}.md", "text") for n in range(100)))
    await site.flush_async(timeout=30)
    print((await receipts[-1]).status)


with TemporaryRemote() as remote, TemporaryDirectory() as state, Service(state) as service:
    asyncio.run(edit(service.add_target(GitTarget("site", remote.url))))
    print(len(remote.files()), "files")
