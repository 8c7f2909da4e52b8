"""Keeps every test away from the user's own setup, and offers the servers in `fixtures/`."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pygit2
import pytest
from hypothesis import settings
from pygit2.enums import ConfigLevel

from branchworker import system
from branchworker.workers.journal.interface import Journal
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.journal.sqlite.file import PRAGMAS
from fixtures.git import BareRemote
from fixtures.gitea import Gitea
from fixtures.http_server import GitHttpServer
from fixtures.postgres import Postgres
from fixtures.sshd import SshServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
PRAGMAS.append("PRAGMA reverse_unordered_selects = ON")

_USER_PREFIXES = ("GIT_", "GCM_", "SSH_", "XDG_", "BRANCHWORKER_")
_USER_VARIABLES = ("EMAIL", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--portable", action="store_true", help="use no call that only Linux has")
    parser.addoption("--postgres", action="store_true", help="keep journals in PostgreSQL")


def pytest_configure(config: pytest.Config) -> None:
    system.LINUX &= not config.getoption("--portable")
    config.addinivalue_line("markers", "one_engine: has no run with --postgres")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--postgres"):
        items[:] = [it for it in items if not it.get_closest_marker("one_engine")]


def _isolate(patch: pytest.MonkeyPatch, home: Path) -> None:
    # Playwright finds its browsers through the real home.
    if "PLAYWRIGHT_BROWSERS_PATH" not in os.environ:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        patch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(cache / "ms-playwright"))
    for name in list(os.environ):
        if name.startswith(_USER_PREFIXES) or name.upper() in _USER_VARIABLES:
            patch.delenv(name)
    patch.setenv("HOME", str(home))
    patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    patch.setenv("GIT_ATTR_NOSYSTEM", "1")
    # libgit2 reads the environment only once, when it is loaded.
    pygit2.settings.search_path[ConfigLevel.SYSTEM] = ""
    pygit2.settings.search_path[ConfigLevel.GLOBAL] = str(home)
    pygit2.settings.search_path[ConfigLevel.XDG] = str(home / ".config" / "git")


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Covers the fixtures that outlive one test."""
    with pytest.MonkeyPatch.context() as patch:
        _isolate(patch, tmp_path_factory.mktemp("home"))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty home outside `tmp_path`: no Git identity, settings, ssh agent or proxy."""
    folder = tmp_path_factory.mktemp("home")
    _isolate(monkeypatch, folder)
    return folder


@pytest.fixture
def portable(monkeypatch: pytest.MonkeyPatch) -> None:
    """The fallbacks take the place of Linux's own calls, in this process."""
    monkeypatch.setattr(system, "LINUX", False)


@pytest.fixture(params=["native", "portable"])
def either_system(request: pytest.FixtureRequest) -> None:
    if request.param == "portable":
        request.getfixturevalue("portable")


@pytest.fixture
def make_remote(tmp_path: Path) -> Callable[..., BareRemote]:
    """`make_remote(name, **options)` gives a new, empty, local repository."""
    return lambda name, **options: BareRemote(tmp_path / "remotes" / f"{name}.git", **options)


@pytest.fixture
def remote(make_remote: Callable[..., BareRemote]) -> BareRemote:
    return make_remote("site")


@pytest.fixture
def http_server(tmp_path: Path) -> Iterator[GitHttpServer]:
    with GitHttpServer(tmp_path / "http") as server:
        yield server


@pytest.fixture
def http_remote(http_server: GitHttpServer) -> BareRemote:
    return http_server.create("site")


@pytest.fixture
def ssh_server(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[SshServer]:
    """GIT_SSH_COMMAND trusts this server; log in with `ssh_key=ssh_server.key`."""
    with SshServer(tmp_path / "ssh") as server:
        monkeypatch.setenv("GIT_SSH_COMMAND", server.ssh_command)
        yield server


@pytest.fixture(scope="session")
def gitea() -> Iterator[Gitea]:
    """Shared by the whole run, so give each repository a name of its own."""
    with Gitea() as server:
        yield server


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    """Shared by the whole run, so a test that stops it needs one of its own."""
    with Postgres() as server:
        yield server


@pytest.fixture(autouse=True)
def _engine(request: pytest.FixtureRequest) -> Iterator[None]:
    """With --postgres, each state directory that this process opens has a database."""
    if not request.config.getoption("--postgres"):
        yield
        return
    server, databases = request.getfixturevalue("postgres"), {}

    def with_database(opening: Callable[..., None]) -> Callable[..., None]:
        def opened(self: JournalReader, state_dir: Path, database: str | None = None) -> None:
            if database is None and state_dir not in databases:
                databases[state_dir] = server.create()
            opening(self, state_dir, database or server.url(databases[state_dir]))

        return opened

    with pytest.MonkeyPatch.context() as patch:
        for kind in (Journal, JournalReader):
            patch.setattr(kind, "__init__", with_database(kind.__init__))
        yield
    for name in databases.values():
        server.drop(name)
