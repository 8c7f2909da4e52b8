"""No caller, with a token or without, takes the connections or the memory of the others."""

import re
import resource
import select
import socket
import threading
from contextlib import ExitStack, suppress

import httpx
import pytest

from branchworker.server import calls, event_stream, protocol, replies, running
from fixtures import cli
from fixtures.programs import wait_until
from fixtures.service import client, events, raw_request, write_config

TARGETS = {"site": {"path": "docs", "window": "1h"}, "rival": {"branch": "rival"}}
AS_SITE = "Authorization: Bearer token-of-site"
SITE = "/api/v1/targets/site"


@pytest.fixture
def held():
    with ExitStack() as connections:
        yield connections.enter_context


def connect(url):
    address = httpx.URL(url)
    return socket.create_connection((address.host, address.port), timeout=60)


def is_answered(connection):
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


def rest_of(connection):
    received = b""
    with suppress(ConnectionResetError):
        while more := connection.recv(1 << 20):
            received += more
    return received


def test_400_waiting_requests_with_256_descriptors(tmp_path, remote, held):
    config = write_config(tmp_path, remote.url, TARGETS)
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))  # noqa: E731
    with cli.Running("serve", "--config", config, preexec_fn=limit) as service:
        service.wait_for("Listening on")
        url = re.search(r"http://[\d.:]+", service.output)[0]
        site, rival = held(client(url, "token-of-site")), held(client(url, "token-of-rival"))
        waiting = [
            held(raw_request(url, f"PUT {SITE}/files/{n}?wait=true", AS_SITE)) for n in range(400)
        ]
        for _ in range(300):
            held(connect(url))
        assert rival.put("/targets/rival/files/a?wait=true").status_code == 200
        site.post("/targets/site/flush").raise_for_status()
        answers = [it.recv(1000) for it in waiting]
        stored = {f"docs/{n}" for n, it in enumerate(answers) if it.startswith(b"HTTP/1.1 200")}
        refused = [it for it in answers if it.startswith(b"HTTP/1.1 503") and b"retry-after" in it]
        assert len(stored) + len(refused) == 400 and len(stored) >= 50
        assert set(remote.files()) == stored
        assert "Too many open files" not in service.output


@pytest.mark.parametrize("line", ["GET /api/v1/events", "GET /api/v1/receipts/{}?wait=true"])
def test_a_client_that_leaves_frees_its_share(serve, monkeypatch, held, line):
    monkeypatch.setattr(running, "affordable", lambda: 16)
    served = serve(TARGETS)
    site = served.tenant("site")
    receipt = site.put("/targets/site/files/a").json()["id"]
    lasting = [held(raw_request(served.url, line.format(receipt), AS_SITE)) for _ in range(8)]

    def one_more():
        return site.get(f"/receipts/{receipt}?wait=true&timeout=0").status_code

    served.client(None).get(f"{served.url}/healthz")  # by its reply, those have been read
    assert one_more() == 503
    assert site.get("/status").status_code == 200
    assert served.tenant("rival").put("/targets/rival/files/a?wait=true").status_code == 200
    for connection in lasting:
        connection.close()
    wait_until(lambda: one_more() == 200)


def test_a_tenant_has_a_limit_on_streams(serve, monkeypatch):
    monkeypatch.setattr(calls, "_MOST_STREAMS", 1)
    served = serve(TARGETS)
    with events(served.tenant("site")), events(served.tenant("rival")):
        assert served.tenant("site").get("/events").json()["error"] == "busy"
    site = served.tenant("site")
    wait_until(lambda: site.send(site.build_request("GET", "/events"), stream=True).is_success)


def test_a_neighbours_events_do_not_put_a_listener_behind(serve, monkeypatch):
    monkeypatch.setattr(event_stream, "MOST_UNSENT", 0)
    served = serve({"site": {"path": "a"}, "rival": {"path": "b"}})
    with events(served.tenant("site")) as heard:
        served.tenant("rival").put("/targets/rival/files/x?wait=true")
        served.stop()
        assert list(heard) == [("end", {"reason": "shutdown"})]


@pytest.mark.parametrize(
    "head",
    [
        b"GET /" + b"a" * 70_000,
        b"GET / HTTP/1.1\r\nCookie: " + b"a" * 70_000,
        b"GET /" + b"a" * 66_000 + b" HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\r\n" + b"a:b\r\n" * 200,
        b"\r\n" * 40_000,
    ],
    ids=len,
)
def test_a_head_that_goes_on_and_on_is_refused(serve, head):
    with connect(serve().url) as connection:
        connection.sendall(head)
        assert rest_of(connection).startswith(b"HTTP/1.1 431")


def test_a_head_that_never_ends_loses_its_connection(serve, monkeypatch):
    monkeypatch.setattr(running, "_KEEP_ALIVE", 0.05)
    with connect(serve().url) as connection:
        connection.sendall(b"GET /")
        assert rest_of(connection) == b""


@pytest.mark.parametrize(("rest", "answers"), [(b"", 33), (b"nonsense", 1)])
def test_pipelined_requests_get_their_own_answers_up_to_a_limit(serve, rest, answers):
    request = b"GET /healthz HTTP/1.1\r\n\r\n"
    with connect(serve().url) as connection:
        connection.sendall(request + rest + request * 500)
        assert re.findall(rb"HTTP/1.1 (\d+)", rest_of(connection)) == [b"200"] * answers


def test_a_query_with_too_many_values(serve):
    refusal = serve().admin.get("/status?" + "a&" * 5000)
    assert "more than 1,000 values" in refusal.json()["message"]


def test_a_body_that_outlasts_its_token_is_not_stored(serve, remote):
    served = serve({})
    token = served.admin.put("/targets/site", json={"remote": "origin"}).json()["token"]
    headers = f"Authorization: Bearer {token}", "Content-Length: 1", "Expect: 100-continue"
    with raw_request(served.url, f"PUT {SITE}/files/a", *headers) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        served.admin.put("/targets/site?rotate_token=true", json={"remote": "origin"})
        connection.sendall(b"a")
        assert connection.recv(12) == b"HTTP/1.1 403"


@pytest.fixture
def large_diff(serve):
    served = serve(TARGETS, buffer_limit="1GiB")
    target = served.server.tenants.named("site").target
    for name in range(12):
        target.write(str(name), "x" * 1_000_000)
    return served


def test_slow_readers_hold_few_large_replies(large_diff, held, monkeypatch):
    url, to_json, encoders = large_diff.url, replies.to_json, set()

    def noting_the_thread(content):
        if len(text := to_json(content)) > 100_000:
            encoders.add(threading.current_thread().name.partition("_")[0])
        return text

    monkeypatch.setattr(replies, "to_json", noting_the_thread)
    readers = [held(raw_request(url, "GET /api/v1/diff", AS_SITE)) for _ in range(5)]
    wait_until(lambda: sum(map(is_answered, readers)) >= 4)
    assert large_diff.tenant("rival").get("/diff").status_code == 200
    assert len(large_diff.admin.get("/diff?target=site").json()[0]["files"]) == 12
    (last,) = [it for it in readers if not is_answered(it)]
    next(it for it in readers if it is not last).close()
    assert last.recv(12) == b"HTTP/1.1 200"
    assert encoders == {"branchworker-request"}


def test_a_reply_that_is_not_read_loses_its_connection(large_diff, held, monkeypatch):
    monkeypatch.setattr(protocol, "_STALL", 0)
    readers = [held(raw_request(large_diff.url, "GET /api/v1/diff", AS_SITE)) for _ in range(5)]
    wait_until(lambda: all(map(is_answered, readers)))


def test_refused_writes_come_in_pages(serve, remote):
    remote.commit({f"docs/{name}/x": "x" for name in "abc"})
    site = serve().tenant("site")
    edits = [{"path": name, "delete": True} for name in "abc"]
    site.post("/targets/site/edits?wait=true", json={"edits": edits})
    first = site.get("/targets/site/refused?limit=2")
    second = site.get(first.url.join(first.links["next"]["url"]))
    assert [it["paths"] for it in first.json() + second.json()] == [[f"docs/{n}"] for n in "abc"]
    assert (len(first.json()), second.links) == (2, {})
