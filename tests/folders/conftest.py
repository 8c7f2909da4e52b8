import pytest

from fixtures.clones import User
from fixtures.folders import Site


@pytest.fixture
def site(tmp_path, remote):
    site = Site(tmp_path, remote)
    yield site
    site.stop()


@pytest.fixture
def user(remote, tmp_path):
    remote.commit({"a.md": "a", "docs/b.md": "b"})
    user = User.cloning(remote, tmp_path / "clone")
    yield user
    user.stop()
