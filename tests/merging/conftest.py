import pytest

from branchworker import GitTarget, Service
from fixtures.clones import User
from fixtures.merging import Plain


@pytest.fixture(params=["clone", "folder"])
def join(request, remote, tmp_path):
    users = []

    def join(files):
        remote.commit(files)
        folder = tmp_path / "work"
        users.append(
            User.cloning(remote, folder) if request.param == "clone" else Plain(remote, folder)
        )
        return users[-1]

    yield join
    for user in users:
        user.stop()


@pytest.fixture
def call(remote, tmp_path):
    """`call(edits, **settings)` publishes them and gives the outcome."""
    with Service(tmp_path / "state") as service:

        def call(edits, **settings):
            target = service.targets or [
                service.add_target(GitTarget("site", remote.url, **settings))
            ]
            receipt = target[0].submit(edits)
            service.flush()
            return receipt.outcome

        yield call
