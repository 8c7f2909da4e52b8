import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from branchworker.admission import Cancellation, snapshot
from fixtures.git import BareRemote
from fixtures.programs import wait_until, write_script


@pytest.fixture(autouse=True)
def _every_slot_comes_back() -> Iterator[None]:
    yield
    wait_until(lambda: snapshot().in_flight == snapshot().waiters == 0, timeout=5)


@pytest.fixture
def cancel() -> Cancellation:
    return Cancellation()


@pytest.fixture
def pool(cancel: Cancellation) -> Iterator[ThreadPoolExecutor]:
    """Threads for blocking calls. Those given `cancel` end with the test."""
    with ThreadPoolExecutor(64) as threads:
        yield threads
        cancel.cancel()


@pytest.fixture
def subcommand(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[[str], list[str]]:
    """Turns a shell script into arguments that make the real Git run it, in `tmp_path`."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def install(script: str) -> list[str]:
        write_script(tmp_path / "bin" / "git-scripted", f"cd '{tmp_path}'\n{script}")
        return ["scripted"]

    return install


@pytest.fixture
def source(tmp_path: Path) -> BareRemote:
    """A repository with one commit to push."""
    repository = BareRemote(tmp_path / "source.git")
    repository.commit({"a.md": "a"})
    return repository
