import sys

import pytest

from branchworker.locations import state_home


@pytest.mark.skipif(sys.platform != "linux", reason="each system has its own place")
@pytest.mark.parametrize("value", [None, "", " ", "relative", "~/state", "/a/b", "/a b /"])
def test_state_stays_where_the_first_release_put_it(home, monkeypatch, value):
    if value is not None:
        monkeypatch.setenv("XDG_STATE_HOME", value)
    base = value if value and value.startswith("/") else ".local/state"
    assert state_home() == home / base / "branchworker"
