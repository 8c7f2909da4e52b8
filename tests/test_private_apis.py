"""Every use that we make of a library's insides. Run this before raising a library's upper bound.

Pykka's `actor_inbox` and `actor_stopped` are documented, and tried here for what we assume of them.
"""

import asyncio
import errno
import inspect
import os
import threading
import tomllib
from importlib.metadata import version
from pathlib import Path
from queue import SimpleQueue

import pykka
import pytest
import uvicorn
from packaging.requirements import Requirement
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState
from watchdog import events
from watchdog.observers import inotify, inotify_c

from branchworker.admission.actor import AdmissionActor
from branchworker.folders import walking
from branchworker.folders.observer import Listener, SharedObserver
from branchworker.server.connections import Connections
from branchworker.server.protocol import Http


@pytest.mark.parametrize("name", ["pykka", "uvicorn", "watchdog"])
def test_no_later_minor_release_than_the_one_tested_is_allowed(name):
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    (needed,) = [
        it for it in map(Requirement, project["project"]["dependencies"]) if it.name == name
    ]
    (bound,) = [it.version for it in needed.specifier if it.operator == "<"]
    major, minor = map(int, version(name).split(".")[:2])
    assert bound == f"{major}.{minor + 1}"


def test_pykka_starts_an_actor_outside_its_registry():
    actor = AdmissionActor.start_unlisted(1)
    assert actor not in pykka.ActorRegistry.get_all()
    assert actor.stop(timeout=10)


def test_pykkas_registry_takes_the_lock_that_a_forked_child_replaces(monkeypatch):
    monkeypatch.setattr(pykka.ActorRegistry, "_actor_refs_lock", None)
    with pytest.raises(TypeError):
        pykka.ActorRegistry.get_all()


def test_pykkas_reference_shows_waiting_messages_and_the_end():
    busy, release = threading.Event(), threading.Event()

    class Slow(pykka.ThreadingActor):
        use_daemon_thread = True

        def on_receive(self, message):
            busy.set()
            release.wait(10)

    (actor := Slow.start()).tell("handled")
    assert busy.wait(10) and actor.actor_inbox.empty()
    actor.stop(block=False)
    assert not actor.actor_inbox.empty() and not actor.actor_stopped.is_set()
    release.set()
    assert actor.actor_stopped.wait(10)


def test_uvicorns_protocol_has_the_methods_that_we_override():
    def parameters(owner, name):
        return [*inspect.signature(getattr(owner, name)).parameters]

    own = {"__init__", "evict", "_turn_away", "_answer"}
    own |= {"is_at_work", "announce_close", "_was_just_heard"}
    for name in {it for it, value in vars(Http).items() if callable(value)} - own:
        assert name in vars(HttpToolsProtocol)
        assert parameters(Http, name) == parameters(HttpToolsProtocol, name)


def test_uvicorns_protocol_keeps_its_state_where_we_look():
    class Transport(asyncio.Transport):
        def pause_reading(self):
            pass

        def is_closing(self):
            return False

    async def app(scope, receive, send):
        await asyncio.Event().wait()

    async def examine():
        config = uvicorn.Config(app, log_config=None, ws="none", proxy_headers=False)
        http = Http(Connections(8), config=config, server_state=ServerState(), app_state={})
        http.connection_made(Transport())
        timer = http.timeout_keep_alive_task
        assert http.cycle is None
        http.data_received(b"PUT /a HTTP/1.1\r\nContent-Length: 2\r\n\r\n1")
        assert timer.cancelled() and (http.url, http.headers) == (
            b"/a",
            [(b"content-length", b"2")],
        )
        cycle = http.cycle
        assert cycle.scope["state"] == {"connection": http}
        assert cycle.more_body and cycle.keep_alive and not cycle.response_complete
        http.data_received(b"2GET /b HTTP/1.1\r\n\r\n")
        assert not cycle.more_body and len(http.pipeline) == 1
        assert cycle.default_headers == [] and not cycle.response_started

    asyncio.run(examine())


@pytest.fixture
def watch(tmp_path):
    """Watches `tmp_path`, and gives the paths of its events, and None for going blind."""
    observer, heard = SharedObserver(), SimpleQueue()

    def watch():
        listener = Listener(lambda event: heard.put(event.src_path), lambda: heard.put(None))
        observer.add(listener, tmp_path, recursive=True)
        return iter(lambda: heard.get(timeout=10), object())

    yield watch
    observer.stop()


def test_watchdog_walks_no_deeper_than_we_let_it(tmp_path, monkeypatch, watch):
    monkeypatch.setattr(walking, "_DEEPEST", str(tmp_path).count("/") + 1)
    (tmp_path / "near/far").mkdir(parents=True)
    heard = watch()
    (tmp_path / "near/far/unseen").touch()
    (tmp_path / "near/seen").touch()
    assert next(heard).endswith(b"/near/seen")
    created = [
        os.path.basename(it.src_path) for it in events.generate_sub_created_events(str(tmp_path))
    ]
    assert sorted(created) == ["near", "seen"]


def test_watchdog_logs_the_directory_that_got_no_watch(tmp_path, monkeypatch, watch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    heard = watch()
    monkeypatch.setattr(inotify_c.InotifyFD, "add_callback", refuse)
    (tmp_path / "new").mkdir()
    assert None in heard


def test_watchdogs_messages_start_as_we_expect():
    assert '"Unable to rebuild' in inspect.getsource(inotify)
    assert '"Callback with id' in inspect.getsource(inotify_c)
