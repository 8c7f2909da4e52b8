"""Test a window and an outage without waiting: python examples/manual_clock.py"""

from tempfile import TemporaryDirectory

from branchworker import GitTarget, Service, Write
from branchworker.testing import ManualClock, TemporaryRemote, advance, send

with (
    TemporaryRemote() as remote,
    TemporaryDirectory() as state,
    Service(state, clock=ManualClock()) as service,
):
    site = service.add_target(GitTarget("site", remote.url, window="5s"))
    remote.go_offline()
    send(site, Write("a.md", "a"))

    advance(service, "4s")
    print(service.status()[0].state)  # the window is open
    advance(service, "1s")
    print(service.status()[0].state)  # it has closed, and the push has failed

    remote.go_online()
    advance(service, "2s")
    print(service.status()[0].state, remote.files())
