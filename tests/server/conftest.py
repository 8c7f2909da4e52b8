from contextlib import ExitStack

import pytest

from fixtures.service import Served, write_config


@pytest.fixture
def serve(tmp_path, remote):
    """`serve(targets, url=..., **settings)` starts a service, which stops with the test."""
    with ExitStack() as running:

        def start(targets=None, *, url=remote.url, **settings):
            targets = {"site": {"path": "docs"}} if targets is None else targets
            config = write_config(tmp_path, url, targets, **settings)
            return running.enter_context(Served(config))

        yield start
