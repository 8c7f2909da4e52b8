import pytest

from fixtures.folders import Site


@pytest.fixture
def site(tmp_path, remote):
    site = Site(tmp_path, remote)
    yield site
    site.stop()
