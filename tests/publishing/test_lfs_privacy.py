"""What Git LFS must not give away: a token, another remote's file, or the choice of a server."""

import base64
import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from branchworker import GitTarget, NotPublished, Remote, Service
from branchworker.admission import AdmissionCancelled, Cancellation, WorkClass, run_git
from branchworker.testing import ManualClock
from fixtures import http_server as http
from fixtures.clones import User
from fixtures.folders import ADA, write
from fixtures.git import git
from fixtures.programs import require, wait_until

TOKEN = "tok-9f8e7d6c5b4a3210secret"
HEADER = base64.b64encode(f"x-access-token:{TOKEN}".encode())
TRACKED = {".gitattributes": "*.bin filter=lfs -text\n"}


@pytest.fixture
def service(tmp_path):
    require("git-lfs")
    git("lfs", "install", "--skip-repo")
    service = Service(tmp_path / "state", clock=ManualClock())
    yield service
    service.close(flush=False)


@pytest.fixture
def broken_store(http_server, monkeypatch):
    """Git LFS writes a log when a server answers 500."""
    serve = http._Handler.do_POST

    def post(handler):
        if "/info/lfs/" not in handler.path:
            return serve(handler)
        handler._read_body()
        return handler._reply(500, {})

    monkeypatch.setattr(http._Handler, "do_POST", post)
    http_server.token = TOKEN
    git("config", "--global", "lfs.locksverify", "true")


def attach(service, name, remote, folder, files):
    folder.mkdir()
    write(folder, files)
    service.add_target(GitTarget(name, remote)).attach(folder, author=ADA)


def pointer_to(content):
    oid = hashlib.sha256(content).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


def stored_in(directory):
    return b"".join(it.read_bytes() for it in directory.rglob("*") if it.is_file())


def test_a_failed_upload_stores_no_token(service, http_remote, broken_store, tmp_path):
    remote = Remote(http_remote.url, token=TOKEN)
    attach(service, "site", remote, tmp_path / "work", TRACKED | {"a.bin": b"\0"})
    with pytest.raises(NotPublished):
        service.flush()
    service.close(flush=False)
    stored = stored_in(tmp_path / "state")
    assert TOKEN.encode() not in stored and HEADER not in stored


@pytest.mark.parametrize("case", ["upload", "without hooks", "two push URLs", "download"])
def test_a_clones_log_has_no_token(service, http_remote, make_remote, broken_store, tmp_path, case):
    http_remote.commit(TRACKED)
    clone, url = tmp_path / "clone", http_remote.url.replace("://", f"://x-access-token:{TOKEN}@")
    git("clone", url, clone)
    User(clone)
    git("lfs", "install", cwd=clone)
    for push_url in (url, make_remote("copy").url) if case == "two push URLs" else ():
        git("config", "--add", "remote.origin.pushurl", push_url, cwd=clone)
    service.add_clone(clone, watch=False, verify=case != "without hooks")
    if case == "download":
        http_remote.commit({"a.bin": pointer_to(b"theirs")})
        service.flush()
    else:
        write(clone, {"a.bin": b"\0"})
        with pytest.raises(NotPublished, match=r"unavailable: [^;]*Server error[^;]* again later"):
            service.flush()
    service.close(flush=False)
    log = stored_in(clone / ".git/lfs/logs")
    assert b"Server error" in log and TOKEN.encode() not in log and HEADER not in log


def test_nor_has_that_of_a_command_that_is_cut_short(service, http_remote, tmp_path):
    git("init", clone := tmp_path / "clone")
    url, cancel = http_remote.url.replace("://", f"://ada:{TOKEN}@"), Cancellation()
    config = {"alias.stall": f"!git lfs logs boomtown {url}; touch done; sleep 600"}  # logs a panic
    with ThreadPoolExecutor() as pool:
        options = {"work": WorkClass.INTERACTIVE, "cwd": clone, "config": config, "cancel": cancel}
        running = pool.submit(run_git, ["stall"], **options)
        try:
            wait_until((clone / "done").exists)
        finally:
            cancel.cancel()
    assert isinstance(running.exception(), AdmissionCancelled)
    log = stored_in(clone / ".git/lfs/logs")
    assert b"127.0.0.1" in log and TOKEN.encode() not in log


def test_old_logs_are_removed(tmp_path):
    write(tmp_path, {"state/lfs/logs/old.log": TOKEN})
    with Service(tmp_path / "state", clock=ManualClock()):
        wait_until(lambda: not (tmp_path / "state/lfs/logs").exists())


@pytest.mark.parametrize("source", ["python", "folder"])
def test_a_pointer_fetches_no_file_of_another_remote(service, make_remote, tmp_path, source):
    ours, theirs, secret = make_remote("ours"), make_remote("theirs"), b"\0payroll"
    attach(service, "ours", ours.url, tmp_path / "work", TRACKED | {"a.bin": secret})
    service.flush()
    theirs.commit({".lfsconfig": "[lfs]\n\tlocksverify = false\n"})
    files = {"a.bin": pointer_to(secret), "b.txt": "b"}
    if source == "folder":
        attach(service, "theirs", theirs.url, tmp_path / "other", TRACKED | files)
    else:
        target = service.add_target(GitTarget("theirs", theirs.url))
        for path, content in files.items():
            target.write(path, content)
    service.flush()
    assert "b.txt" in theirs.files()
    assert secret in stored_in(ours.path / "lfs") and secret not in stored_in(theirs.path / "lfs")


@pytest.mark.parametrize("text", ["[lfs\n", "[lfs]\nurl = {url}/store\n"])
def test_a_caller_cannot_choose_the_store(service, remote, http_server, text):
    http_server.fail(500)
    site = service.add_target(GitTarget("site", remote.url))
    receipt = site.write(".lfsconfig", text.format(url=http_server.url) + "locksverify = true\n")
    service.flush()
    site.write("docs/.lfsconfig", "Git LFS does not read this one")
    service.flush()
    assert receipt.outcome.status == "refused" and "folder" in service.refused()[0].reason
    assert list(remote.files()) == ["docs/.lfsconfig"] and http_server.requests == []
