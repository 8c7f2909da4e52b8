"""A tenant's small PUTs, while its neighbour on the branch sends or reads a great deal."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from io import BytesIO
from statistics import quantiles

import aiohttp

from benchmarks.http_writes import TOKEN, serving
from benchmarks.measure import Budget, Options, Result, check, scratch
from fixtures.git import BareRemote

EDITS, FILE_BYTES, READERS = 200_000, 90_000_000, 40
_INTERVAL = 0.02
_TARGETS = "".join(
    f'[targets.{name}]\nremote = "origin"\nbranch = "main"\npath = "{name}"\n'
    for name in ("site", "big")
)

_Load = Callable[[aiohttp.ClientSession], Awaitable[None]]


def run(options: Options) -> Iterator[Result]:
    with scratch() as root, serving(root, BareRemote(root / "site.git"), targets=_TARGETS) as url:
        big = f"{url.removesuffix('site')}big"
        edits = [{"path": f"{n % 500}/{n}.md", "content": f"{n}\n"} for n in range(EDITS)]
        body = json.dumps({"edits": edits}).encode()
        del edits  # or this process's own garbage collections would be measured

        async def send(session: aiohttp.ClientSession) -> None:
            await _ask(session, "POST", f"{big}/edits", body)
            await _ask(session, "POST", f"{big}/flush?timeout=600")

        async def store(session: aiohttp.ClientSession) -> None:
            await _ask(session, "PUT", f"{big}/files/big.bin", os.urandom(FILE_BYTES))
            await _ask(session, "POST", f"{big}/flush?timeout=600")

        async def read_slowly(session: aiohttp.ClientSession) -> None:
            async with session.get(f"{big}/files/big.bin") as reply:
                check(reply.content_length == FILE_BYTES, "the large file was not served")
                for _ in range(50):
                    await reply.content.readexactly(2**16)
                    await asyncio.sleep(0.1)

        async def read(session: aiohttp.ClientSession) -> None:
            await asyncio.gather(*(read_slowly(session) for _ in range(READERS)))

        yield from _rows(f"{EDITS:,} edits are stored and published", url, send)
        asyncio.run(_latencies(url, store))
        yield from _rows(f"{READERS} slow clients read {FILE_BYTES // 10**6} MB", url, read)


def _rows(during: str, url: str, load: _Load) -> Iterator[Result]:
    took = asyncio.run(_latencies(url, load))
    p99 = quantiles(took, n=100, method="inclusive")[-1]
    yield Budget(f"A neighbour's PUT while {during}, p99", "ms", p99 * 1000, 100)
    yield Budget(f"The slowest of those {len(took)}", "ms", max(took) * 1000, None)


async def _latencies(url: str, load: _Load) -> list[float]:
    """PUTs start on a schedule, so a stall counts for each one that it holds up."""

    async def put(number: int) -> float:
        began = time.perf_counter()
        await _ask(session, "PUT", f"{url}/files/note.md", b"%d" % number)
        return time.perf_counter() - began

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:
        await put(0)
        loading, puts = asyncio.ensure_future(load(session)), []
        while not loading.done():
            puts.append(asyncio.create_task(put(len(puts))))
            await asyncio.sleep(_INTERVAL)
        await loading
        return await asyncio.gather(*puts)


async def _ask(session: aiohttp.ClientSession, method: str, url: str, body: bytes = b"") -> None:
    async with session.request(method, url, data=BytesIO(body)) as reply:
        check(reply.status < 300, await reply.text())
