"""The user's own credential helpers, through a service."""

import pytest

from branchworker import GitTarget, NotPublished, Service
from branchworker.testing import ManualClock
from fixtures.git import git

PASSWORD = "saved-7c1e9b"


@pytest.mark.parametrize("kind", ["mirror", "clone"])
@pytest.mark.parametrize("scope", ["everywhere", "this URL", "by path"])
def test_a_passing_401_leaves_the_saved_credential(
    http_server, http_remote, home, tmp_path, kind, scope
):
    http_remote.commit({"a": "a"})
    place = http_remote.url if scope == "by path" else http_server.url
    saved = place.replace("://", f"://ada:{PASSWORD}@") + "\n"
    (home / ".git-credentials").write_text(saved)
    section = f"credential.{http_remote.url}" if scope == "this URL" else "credential"
    git("config", "--global", f"{section}.helper", "store")
    git("config", "--global", "credential.useHttpPath", str(scope == "by path"))
    with Service(tmp_path / "state", clock=ManualClock()) as service:
        http_server.token = "the login service is down"
        if kind == "mirror":
            service.add_target(GitTarget("site", http_remote.url)).write("b", "b")
        else:
            clone = http_remote.clone(tmp_path / "clone")
            git("remote", "set-url", "origin", http_remote.url, cwd=clone)
            (clone / "b").write_text("b")
            service.add_clone(clone, watch=False)
        with pytest.raises(NotPublished, match="authentication failed"):
            service.flush()
        assert (home / ".git-credentials").read_text() == saved
        http_server.token = PASSWORD
        service.flush()
    assert sorted(http_remote.files()) == ["a", "b"]
    assert len((home / ".git-credentials").read_text().splitlines()) == 1
