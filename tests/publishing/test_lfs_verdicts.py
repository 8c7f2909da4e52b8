"""What an LFS server says, replayed through real Git LFS."""

import json

import pytest

from branchworker import GitTarget, NotPublished, Remote, Service
from branchworker.testing import ManualClock
from fixtures import http_server as http
from fixtures.folders import ADA, write
from fixtures.git import git
from fixtures.programs import require
from fixtures.verdicts import VERDICTS, Way


@pytest.mark.parametrize("verdict", [it for it in VERDICTS if it.way is Way.LFS])
def test_the_error_is_the_servers_words_and_a_remedy(verdict, http_remote, tmp_path, monkeypatch):
    require("git-lfs")
    git("lfs", "install", "--skip-repo")
    serve = http._Handler.do_POST

    def post(handler):
        if "/info/lfs/" not in handler.path:
            return serve(handler)
        handler._read_body()
        is_batch = handler.path.endswith("/batch")
        body = json.dumps({"message": verdict.words} if is_batch else {"ours": [], "theirs": []})
        kind = {"Content-Type": "application/vnd.git-lfs+json"}
        return handler._reply(403 if is_batch else 200, kind, body.encode())

    monkeypatch.setattr(http._Handler, "do_POST", post)
    write(tmp_path / "work", {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": b"\0"})
    service = Service(tmp_path / "state", clock=ManualClock())
    try:
        target = service.add_target(GitTarget("site", Remote(http_remote.url, token="a-token")))
        target.attach(tmp_path / "work", author=ADA)
        with pytest.raises(NotPublished):
            service.flush()
        [status] = service.status()
        assert (status.error_kind, service.refused()) == (verdict.kind, [])
        said = f"the remote refused the push: batch response: {verdict.words} "
        assert status.last_error.startswith(said) and verdict.remedy in status.last_error
    finally:
        service.close(flush=False)
