import pytest

from branchworker import GitTarget, Service
from branchworker.testing import ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def start(tmp_path, clock):
    """`start(**settings)` gives a service on the test's state directory, after ending the last."""
    services = []

    def start(**settings):
        if services:
            services[-1].close(flush=False)
        services.append(Service(**{"state_dir": tmp_path / "state", "clock": clock, **settings}))
        return services[-1]

    yield start
    for service in services:
        service.close(flush=False)


@pytest.fixture
def service(start):
    return start()


@pytest.fixture
def site(service, remote):
    return service.add_target(GitTarget("site", remote.url))


@pytest.fixture
def listen():
    """`listen(signal)` gives a list that the signal's notices are added to."""

    def listen(signal):
        notices = []
        signal.connect(lambda notice: notices.append(notice), weak=False)
        return notices

    return listen


@pytest.fixture
def publish(service):
    """`publish(receipt)` flushes and gives the outcome."""

    def publish(receipt):
        service.flush()
        return receipt.outcome

    return publish
