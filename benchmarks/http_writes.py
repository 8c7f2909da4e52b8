"""Single-file commits over HTTP from 32 clients, pushed to Gitea, against its contents API."""

import asyncio
import base64
import os
import shutil
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp

from benchmarks.measure import Options, Ratio, Result, Skipped, Stopwatch, check, scratch
from fixtures import cli
from fixtures.git import BareRemote
from fixtures.gitea import Gitea
from fixtures.programs import free_port, wait_until
from fixtures.trees import sample_files

CLIENTS, OUR_COMMITS, GITEAS_COMMITS = 32, 5_000, 40
TOKEN = "benchmark-admin-token-0123456789"
_SITE = '[targets.site]\nremote = "origin"\nbranch = "main"\nwindow = 0\n'


def run(options: Options) -> Iterator[Result]:
    work = "Single-file commits over HTTP"
    if not (os.getenv("GITEA") or shutil.which("gitea")):
        yield Skipped(work, "it needs gitea on PATH or in $GITEA")
        return
    with scratch() as root, Gitea() as gitea:
        files = dict(sample_files(OUR_COMMITS, seed=4))
        few = dict(list(files.items())[:GITEAS_COMMITS])
        theirs = gitea.create("theirs", readme=True)
        with Stopwatch() as baseline:  # one client: concurrent commits to one branch fail there
            for path, content in few.items():
                body = {"content": base64.b64encode(content).decode(), "message": f"Add {path}"}
                gitea.api("POST", f"/repos/{gitea.user}/theirs/contents/{path}", body)
        _check_holds(theirs, few)
        remote = gitea.create("ours", readme=True)
        with serving(root, remote, token=gitea.token) as url, Stopwatch() as ours:
            asyncio.run(put_and_flush(url, files))
        _check_holds(remote, files)
    per_commit = (baseline.seconds / GITEAS_COMMITS * 1000, ours.seconds / OUR_COMMITS * 1000)
    yield Ratio(work, "ms a commit", *per_commit, 200)


@contextmanager
def serving(
    root: Path,
    remote: BareRemote,
    *,
    token: str | None = None,
    targets: str = _SITE,
    database: str | None = None,
) -> Iterator[str]:
    """`branchworker serve` with a target `site`, which by default makes a commit of every edit."""
    address = f"127.0.0.1:{free_port()}"
    config = root / "service.toml"
    config.write_text(
        f'state_dir = "state"\nlisten = "{address}"\ntoken_env = "ADMIN_TOKEN"\n'
        + (f'database = "{database}"\n' if database else "")
        + f'[remotes.origin]\nurl = "{remote.url}"\n'
        + ('token_env = "GIT_TOKEN"\n' if token else "")
        + targets
    )
    environment = {**os.environ, "ADMIN_TOKEN": TOKEN, "GIT_TOKEN": token or ""}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with cli.Running("serve", "--config", config, env=environment) as service:

        def answers() -> bool:
            check(service.process.poll() is None, service.output)
            with suppress(OSError), opener.open(f"http://{address}/healthz"):
                return True
            return False

        wait_until(answers)
        yield f"http://{address}/api/v1/targets/site"


async def put_and_flush(url: str, files: dict[str, bytes]) -> None:
    waiting = iter(files.items())

    async def client(session: aiohttp.ClientSession, number: int) -> None:
        author = {"author": f"Client {number} <client{number}@example.com>"}
        for path, content in waiting:
            async with session.put(f"{url}/files/{path}", data=content, params=author) as reply:
                check(reply.status == 202, await reply.text())

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:
        await asyncio.gather(*(client(session, number) for number in range(CLIENTS)))
        async with session.post(f"{url}/flush") as reply:
            check(reply.status == 200, await reply.text())


def _check_holds(remote: BareRemote, files: dict[str, bytes]) -> None:
    published = remote.files()
    del published["README.md"]
    check(published == files, "the remote does not hold the files")
    check(remote.git("rev-list", "--count", "main") == str(len(files) + 1), "not a commit a file")
