"""The example Flask app under gunicorn, whose workers are killed while a client counts."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from fixtures.programs import free_port, stop, wait_for_port, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
WRITES = 60


@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["plain", "preloaded"])
def test_order_holds_while_workers_are_killed(tmp_path, remote, options):
    port, log = free_port(), tmp_path / "gunicorn.log"
    command = ["-m", "gunicorn", "--workers", "4", "--bind", f"127.0.0.1:{port}", *options]
    with log.open("wb") as output:
        master = subprocess.Popen(
            [sys.executable, *command, "--pythonpath", EXAMPLES, "flask_app:app"],
            cwd=tmp_path,
            env=os.environ | {"REMOTE": remote.url},
            stderr=output,
            start_new_session=True,
        )
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)

    def ask(method, path, **options):
        def answer():
            with suppress(httpx.TransportError):
                return client.request(method, path, **options).raise_for_status()

        return wait_until(answer, 60)

    def workers():
        return [it for it in psutil.Process(master.pid).children() if it.name() != "git"]

    try:
        wait_for_port(master, port, log)
        first = wait_until(lambda: len(found := workers()) >= 4 and found)
        receipts = []
        for number in range(WRITES):
            key = {"Idempotency-Key": str(number)}
            receipts.append(ask("PUT", "/pages/n", content=str(number), headers=key).json())
            if number % 12 == 11 and first:
                first.pop().kill()
            assert ask("GET", "/pages/n").text == str(number)
        assert ask("POST", "/pages/n", content="").json()["status"] == "unchanged"
        master.terminate()
        assert master.wait(60) == 0, log.read_text()
    finally:
        client.close()
        stop(master)
    assert "Traceback" not in log.read_text()
    assert len({it["receipt"] for it in receipts}) == WRITES
    published = [remote.git("show", f"{commit.id}:pages/n") for commit in remote.log()]
    assert published == list(map(str, range(WRITES)))
