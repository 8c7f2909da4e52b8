import pytest

from fixtures.clones import LINES, User


@pytest.fixture
def adopt():
    """`adopt(user)` stops that user's service when the test ends."""
    users = []
    yield lambda user: users.append(user) or user
    for user in users:
        user.stop()


@pytest.fixture
def user(remote, tmp_path, adopt):
    remote.commit({"a.md": LINES, "docs/b.md": "b\n"}, message="Start")
    return adopt(User.cloning(remote, tmp_path / "notes"))


@pytest.fixture
def http_user(http_remote, tmp_path, adopt):
    http_remote.commit({"a.md": LINES}, message="Start")
    return adopt(User.cloning(http_remote, tmp_path / "notes"))
