"""`serve` as a process, and the commands that talk to it."""

import json
import re
import signal
import stat
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from branchworker import BranchworkerError
from branchworker.cli import app_for
from fixtures import cli
from fixtures.git import BareRemote
from fixtures.programs import require, wait_until
from fixtures.service import ADA, ADMIN, client, events, raw_request, write_config


def url_of(running):
    running.wait_for("Listening on")
    return re.search(r"http://127.0.0.1:\d+", running.output)[0]


def command(*args):
    """In this process, which is quicker; errors arrive as exceptions."""
    words = [str(it) for it in args]
    return CliRunner().invoke(app_for(words), words, catch_exceptions=False)


@pytest.mark.one_engine
def test_with_no_configuration_the_printed_curl_line_works(home):
    require("curl")
    state_dir = home / ".local/state/branchworker/service"
    with cli.Running("serve", "--listen", "127.0.0.1:0") as running:
        running.wait_for("git clone")
        line = re.search("curl .*", running.output)[0]
        reply = json.loads(subprocess.run(line, shell=True, capture_output=True).stdout)
        assert "Add hello.md" in command("log").output
        assert running.stop(signal.SIGINT) == 0
        assert (state_dir / "admin-token").read_text().strip() not in running.output
    assert stat.S_IMODE((state_dir / "admin-token").stat().st_mode) == 0o600
    repository = BareRemote(state_dir / "remote.git")
    assert (reply["commit"], repository.files()) == (repository.tip(), {"hello.md": b"Hello"})


@pytest.mark.one_engine
def test_sighup_reloads(tmp_path, remote):
    config = write_config(tmp_path, remote.url, {})
    with cli.Running("serve", "--config", config) as running:
        url = url_of(running)
        for targets, said in (({"site": {"windw": 1}}, "unknown key"), ({"site": {}}, "Reloaded")):
            write_config(tmp_path, remote.url, targets)
            running.process.send_signal(signal.SIGHUP)
            running.wait_for(said)
        with client(url, "token-of-site") as site:
            assert site.get("/status").status_code == 200
        assert running.stop() == 0


def test_sigterm_flushes_and_answers_everyone(tmp_path, remote):
    config = write_config(tmp_path, remote.url, {"site": {"window": "1h"}})
    authorized = f"Authorization: Bearer {ADMIN}"
    with cli.Running("serve", "--config", config, "--log-format", "json") as running:
        url, put = url_of(running), "PUT /api/v1/targets/site/files"
        with (
            client(url, ADMIN) as admin,
            events(admin) as heard,
            raw_request(url, f"{put}/a%0A%7Bb%7D?wait=true", authorized) as waiting,
            raw_request(url, f"{put}/never-sent", authorized, "Content-Length: 1"),
        ):
            wait_until(lambda: admin.get("/status").json()[0]["unpublished_edits"])
            assert running.stop() == 0
            assert waiting.recv(12) == b"HTTP/1.1 200"
            assert [name for name, _ in heard][-2:] == ["published", "end"]
        log = [json.loads(line) for line in running.output.splitlines()]
    assert remote.files() == {"a\n{b}": b""}
    assert {entry["level"] for entry in log} == {"info"}
    assert [entry["branch"] for entry in log if entry.get("event") == "published"] == ["main"]


@pytest.mark.one_engine
def test_work_that_is_left_is_announced_and_outlasts_a_kill(tmp_path, http_server, http_remote):
    http_server.token = "hunter22"
    with_password = http_remote.url.replace("//", "//me:hunter22@")
    config = write_config(tmp_path, with_password, {"site": {}})
    http_server.fail(500)
    with cli.Running("serve", "--config", config) as running:
        line = "PUT /api/v1/targets/site/files/a?wait=true"
        with raw_request(url_of(running), line, f"Authorization: Bearer {ADMIN}") as waiting:
            running.wait_for("Could not publish main")
            assert running.stop() == 1
            assert waiting.recv(12) == b"HTTP/1.1 202"
        assert "1 edit could not be published yet" in running.output
        assert "hunter22" not in running.output
    stopped = command("status", "--config", config).output
    assert "site: failing (not running)" in stopped and "at the next start" in stopped

    with cli.Running("serve", "--config", config) as running, client(url_of(running), ADMIN) as it:
        assert it.put("/targets/site/files/b").status_code == 202
        running.stop(signal.SIGKILL)
    assert command("status", "--config", config, "--json").output.count('"running": false') == 1
    http_server.heal()
    with cli.Running("serve", "--config", config):
        wait_until(lambda: len(http_remote.files()) == 2)
    assert [commit.paths for commit in http_remote.log()] == [("a",), ("b",)]
    stored = (file.read_bytes() for file in (tmp_path / "state").rglob("*") if file.is_file())
    assert b"hunter22" not in b"".join(stored)


def test_a_second_signal_cuts_the_flush_short(tmp_path, http_server, http_remote):
    config = write_config(tmp_path, http_remote.url, {"site": {}}, shutdown_timeout="1h")
    http_server.stall()
    with cli.Running("serve", "--config", config) as running, client(url_of(running), ADMIN) as it:
        it.put("/targets/site/files/a")
        running.process.terminate()
        wait_until(lambda: not any((tmp_path / "state" / "sockets").iterdir()))
        assert running.stop() == 1
        assert "1 edit could not be published yet" in running.output


@pytest.mark.one_engine
def test_a_second_service_is_told_what_is_taken(serve, tmp_path):
    served = serve()
    address = served.url.removeprefix("http://")
    same_port = cli.run("serve", "--listen", address, "--state-dir", tmp_path / "other")
    assert same_port.returncode == 1
    assert f"cannot listen on {address}" in same_port.stderr
    assert command("flush", "--config", served.config).exit_code == 0


@pytest.mark.one_engine
def test_commands_against_a_service_running_and_stopped(serve, remote, tmp_path):
    targets = {"site": {"path": "docs", "window": "1h"}, "other": {"path": "other"}}
    served = serve(targets, committer="Robot <robot@example.com>")
    by_config, by_state = ("--config", served.config), ("--state-dir", tmp_path / "state")
    served.admin.put("/targets/site/files/a.md", content=b"one\n", params={"author": ADA})
    assert f"1 edit by {ADA}" in command("status", *by_config).output
    assert "+one" in command("diff", *by_state).output
    with pytest.raises(BranchworkerError, match="--target: site, other"):
        command("save", *by_config)
    saved = command("save", *by_config, "--target", "site", "--author", ADA, "-m", "Begin")
    assert saved.output == f"Published {remote.tip()[:7]}\n"
    served.admin.put("/targets/site/files/b.md", content=b"two\n")
    assert command("flush", *by_state).output == "Everything is published\n"
    assert set(remote.files()) == {"docs/a.md", "docs/b.md"}

    for name in "xyz":
        remote.hook("pre-receive", f"echo 'other/{name} is too large' >&2; exit 1")
        served.admin.put(f"/targets/other/files/{name}?wait=true", content=name)
    x, y, z = (it["id"] for it in json.loads(command("refused", *by_config, "--json").output))
    with_refusals = command("flush", *by_config)
    assert (with_refusals.exit_code, with_refusals.output.count("Refused: other/")) == (1, 3)
    remote.hook("pre-receive", None)
    assert command("refused", *by_config, "--retry", x).exit_code == 0
    running_log = command("log", *by_config, "--json").output
    served.stop()

    assert command("log", *by_config, "--json").output == running_log
    assert "Ada: Begin" in command("log", *by_state, "--target", "site").output
    assert "other: held (not running)" in command("status", *by_config).output
    assert command("refused", *by_config, "--retry", y).exit_code == 0
    command("refused", *by_config, "--discard", z)
    assert command("refused", *by_config).output == "Nothing is set aside\n"
    assert set(remote.files()) == {"docs/a.md", "docs/b.md", "other/x", "other/y"}
    assert {commit.committer for commit in remote.log()} == {"Robot <robot@example.com>"}
    for name in ("save", "flush"):
        with pytest.raises(BranchworkerError, match="no `watch` or `serve` is running"):
            command(name, *by_config)


@pytest.mark.one_engine
def test_reports_over_http(serve, monkeypatch):
    served = serve({"site": {"path": "docs", "window": "1h"}, "other": {"path": "other"}})
    served.admin.put("/targets/site/files/a.md", content=b"one\n")
    with pytest.raises(BranchworkerError, match="BRANCHWORKER_TOKEN"):
        command("status", "--url", served.url)
    monkeypatch.setenv("BRANCHWORKER_TOKEN", "token-of-site")
    status = command("status", "--url", served.url).output
    assert "site: waiting\n  publishes to docs/ on main\n" in status and "other" not in status
    assert "+one" in command("diff", "--url", served.url).output
    with pytest.raises(BranchworkerError, match="reaches only the target site"):
        command("log", "--url", served.url, "--target", "other")
    monkeypatch.setenv("BRANCHWORKER_TOKEN", ADMIN)
    served.service.flush()
    over_http = json.loads(command("status", "--url", served.url, "--json").output)
    assert over_http == json.loads(command("status", "--config", served.config, "--json").output)
    served.stop()
    with pytest.raises(BranchworkerError, match="cannot reach"):
        command("status", "--url", served.url)


def test_only_serve_loads_the_http_stack():
    script = "import sys, branchworker.cli, branchworker.cli.folder_run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"starlette", "uvicorn", "uvloop", "pydantic", "prometheus_client"} & set(loaded)
