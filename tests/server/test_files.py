"""Writing and reading over HTTP."""

import base64
import json
import threading
from contextlib import ExitStack

import httpx
import pytest

from branchworker import blob_id
from branchworker.server import files, writing
from fixtures.programs import wait_until
from fixtures.service import ADA, ADMIN, BO, Served, raw_request, write_config

SITE = "/targets/site"
WAIT = {"wait": "true"}
AUTHORIZED = f"Authorization: Bearer {ADMIN}"


def test_a_file_is_written_read_and_deleted(serve, remote):
    site = serve().tenant("site")
    url, content = f"{SITE}/files/a/b.html", b"<script>\xff\x00\r\n"
    written = site.put(url, content=content, params={"author": ADA, "executable": True, **WAIT})
    assert (written.status_code, written.json()["status"]) == (200, "committed")
    assert written.json()["commit"] == remote.tip()
    assert remote.files() == {"docs/a/b.html": content}
    assert remote.modes() == {"docs/a/b.html": "100755"}

    read = site.get(url)
    assert read.content == content
    assert read.headers["etag"] == written.headers["etag"] == f'"{blob_id(content)}"'
    assert read.headers["content-type"] == "application/octet-stream"
    assert read.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in read.headers["content-security-policy"]
    assert site.get(url, headers={"If-None-Match": read.headers["etag"]}).status_code == 304
    assert site.head(url).headers["content-length"] == str(len(content))

    assert site.put(url, content=content, params=WAIT).json()["status"] == "unchanged"
    assert site.delete(url, params={"author": BO, **WAIT}).status_code == 200
    assert site.get(url).status_code == 404
    assert [commit.author for commit in remote.log()] == [ADA, BO]


def test_without_waiting_the_answer_is_a_receipt(serve, remote):
    served = serve({"site": {"window": "1h"}})
    site = served.tenant("site")
    accepted = site.put(f"{SITE}/files/a.md", content=b"a", params={"cursor": "17"})
    assert (accepted.status_code, accepted.json()["status"]) == (202, "pending")
    receipt = served.url + accepted.headers["location"]
    assert site.get(receipt).json() == accepted.json()
    assert site.get(f"{SITE}/files/a.md").content == b"a"
    assert site.get("/status").json()[0]["cursor"] == "17"
    assert "+a" in site.get("/diff").json()[0]["files"][0]["patch"]

    impatient = site.put(f"{SITE}/files/b.md", content=b"b", params={"timeout": "1ms", **WAIT})
    assert impatient.status_code == 202
    assert site.post(f"{SITE}/flush").status_code == 200
    assert site.get(receipt).json()["commit"] == remote.tip()
    assert [it["id"] for it in site.get("/log").json()[0]["commits"]] == [remote.tip()]


def test_names_reach_git_exactly(serve, remote):
    admin = serve({"site": {"window": "1h"}}).admin
    names = {
        "line%0A": "line\n",
        "a%0D%0AX-Header:%20b": "a\r\nX-Header: b",
        "latin%E9": "latin\udce9",
        "%C3%A9+%25%3F%23": "é+%?#",
        "x/files/y": "x/files/y",
    }
    for quoted in names:
        assert admin.put(f"{SITE}/files/{quoted}", content=quoted).status_code == 202
    assert {it["path"] for it in admin.get("/diff").json()[0]["files"]} == set(names.values())
    admin.post(f"{SITE}/flush").raise_for_status()
    assert remote.files() == {name: quoted.encode() for quoted, name in names.items()}
    assert admin.get(f"{SITE}/files/latin%E9").text == "latin%E9"


def test_a_plus_in_an_address_is_not_a_space(serve, remote):
    site = serve().tenant("site")
    spellings = ("Ada+L+%3Cada+git@example.com%3E", "Ada%20L%20%3C+ada%2Bgit@example.com+%3E")
    for author in spellings:
        site.put(f"{SITE}/files/a?wait=true&author={author}", content=author)
    assert [it.author for it in remote.log()] == ["Ada L <ada+git@example.com>"] * 2


def test_a_key_makes_a_retry_harmless_across_a_restart(serve, remote):
    def put(served, content):
        keyed = {"Idempotency-Key": "k1"}
        return served.admin.put(f"{SITE}/files/a", content=content, headers=keyed, params=WAIT)

    first = put(before := serve(), b"1")
    before.stop()
    remote.commit({"docs/a": "later"})
    assert put(after := serve(), b"1").json() == first.json()
    assert put(after, b"2").json()["error"] == "key_reused"
    assert remote.files() == {"docs/a": b"later"}


def test_edits_resync_and_save(serve, remote):
    remote.commit({"README": "outside", "docs/old": "old"})
    site = serve({"site": {"path": "docs", "window": "1h"}}).tenant("site")
    binary = bytes(range(256))
    edits = [
        {"path": "a.md", "content": "é\n"},
        {"path": "b.bin", "content_base64": base64.encodebytes(binary).decode()},
        {"path": "empty", "content": ""},
        {"path": "old", "delete": True},
    ]
    assert site.post(f"{SITE}/edits", json={"edits": edits, "author": ADA}).status_code == 202
    saved = site.post(f"{SITE}/save", json={"author": ADA, "message": "{Fix}"}, params=WAIT)
    assert saved.json()["commit"] == remote.tip()
    assert remote.files() == {
        "README": b"outside",
        "docs/a.md": "é\n".encode(),
        "docs/b.bin": binary,
        "docs/empty": b"",
    }
    atomic = {"edits": [{"path": "c", "content": "c"}], "atomic": True, "message": "Import"}
    site.post(f"{SITE}/edits", json=atomic | {"author": BO}, params=WAIT).raise_for_status()
    snapshot = {"files": {"c": "c"}, "files_base64": {"d": "ZA=="}, "prune": True, "message": "All"}
    site.post(f"{SITE}/resync", json=snapshot | {"author": BO}, params=WAIT).raise_for_status()
    assert remote.files() == {"README": b"outside", "docs/c": b"c", "docs/d": b"d"}
    made = [(commit.author, commit.subject) for commit in remote.log()[1:]]
    assert made == [(ADA, "{Fix}"), (BO, "Import"), (BO, "All")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(serve, remote, encoding):
    text = json.dumps({"files": {"a": "é"}}, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    serve().admin.post(f"{SITE}/resync", content=text.encode(encoding), headers=form, params=WAIT)
    assert remote.files() == {"docs/a": "é".encode()}


def test_a_refused_write_can_be_listed_retried_and_discarded(serve, remote):
    site = serve().tenant("site")
    for name in "ab":
        remote.hook("pre-receive", f"echo 'docs/{name}: file is too large' >&2; exit 1")
        refused = site.put(f"{SITE}/files/{name}", content=name, params=WAIT)
        assert refused.status_code == 422
        assert "file is too large" in refused.json()["reason"]
    first, second = site.get(f"{SITE}/refused").json()
    remote.hook("pre-receive", None)
    assert site.post(f"{SITE}/refused/{first['id']}/retry", params=WAIT).status_code == 200
    assert site.delete(f"{SITE}/refused/{second['id']}").status_code == 200
    assert site.get(f"{SITE}/refused").json() == []
    assert remote.files() == {"docs/a": b"a"}


def test_a_pause_is_503_until_the_backlog_is_out(serve, http_server, http_remote):
    targets = {"site": {}, "other": {"branch": "other", "window": "1h"}}
    served = serve(targets, url=http_remote.url, backlog_budget="2KiB", retry_initial="1h")
    site = served.tenant("site")
    http_server.fail(500)
    assert site.put(f"{SITE}/files/a", content=b"a" * 5000).status_code == 202
    paused = site.put(f"{SITE}/files/b", content=b"b")
    assert (paused.status_code, paused.json()["error"]) == (503, "paused")
    assert int(paused.headers["retry-after"]) >= 1
    assert http_server.url not in paused.text
    assert served.admin.put("/targets/other/files/a", content=b"a").status_code == 202
    assert site.post(f"{SITE}/flush").status_code == 502
    assert site.post(f"{SITE}/flush", json={"timeout": "10ms"}).status_code == 504
    http_server.heal()
    assert site.post(f"{SITE}/flush", params={"timeout": 30}).status_code == 200
    wait_until(lambda: site.put(f"{SITE}/files/b", content=b"b").status_code == 202)


def test_waiting_requests_hold_no_thread(serve, remote):
    served = serve({"site": {"window": "1h"}})
    served.admin.get("/status")
    before = set(threading.enumerate())
    with ExitStack() as open_requests:
        waiting = [
            open_requests.enter_context(
                raw_request(served.url, f"PUT /api/v1{SITE}/files/{n}?wait=true", AUTHORIZED)
            )
            for n in range(300)
        ]
        wait_until(lambda: served.service.status()[0].unpublished_edits == len(waiting))
        assert len(set(threading.enumerate()) - before) < 10
        served.service.flush()
        assert {connection.recv(12) for connection in waiting} == {b"HTTP/1.1 200"}
    assert len(remote.files()) == len(waiting)


def test_reads_of_a_hung_remote_delay_no_other_target(serve, remote, http_server, http_remote):
    remote.commit({"a": "a"})
    served = serve({"site": {}, "hung": {"remote": http_remote.url}})
    http_server.stall()
    with ExitStack() as hung:
        for _ in range(300):
            line = "GET /api/v1/targets/hung/files/a"
            hung.enter_context(raw_request(served.url, line, "Authorization: Bearer token-of-hung"))
        http_server.wait_for_stalled()
        assert served.tenant("site").get(f"{SITE}/files/a").content == b"a"
        served.stop()


def test_concurrent_reads_share_a_fetch_and_later_ones_do_not(serve, http_server, http_remote):
    http_remote.commit({"docs/a": "one"})
    served = serve(url=http_remote.url)
    site = served.tenant("site")
    assert site.get(f"{SITE}/files/a").content == b"one"
    before = len(http_server.requests)
    site.get(f"{SITE}/files/a")
    per_fetch = len(http_server.requests) - before
    http_server.stall()
    with ExitStack() as open_requests:
        line = f"GET /api/v1{SITE}/files/a"
        reads = [
            open_requests.enter_context(raw_request(served.url, line, AUTHORIZED))
            for _ in range(30)
        ]
        http_server.wait_for_stalled()
        site.get("/status")  # by its reply, the service has seen them all
        http_server.heal()
        assert {connection.recv(12) for connection in reads} == {b"HTTP/1.1 200"}
    assert len(http_server.requests) - before <= 3 * per_fetch
    http_remote.commit({"docs/a": "two"})
    assert site.get(f"{SITE}/files/a").content == b"two"


def test_a_cached_tip_hides_no_write_that_was_published_after_it(serve, remote):
    site = serve().service.target("site")
    for content in (b"one", b"two"):
        site.write("a", content).wait()
        assert site.read("a", max_age=60) == content


def test_a_hung_remote_with_many_readers_leaves_threads(serve, http_server, http_remote):
    targets = {f"t{n}": {"path": f"t{n}"} for n in range(70)}
    served = serve(targets, url=http_remote.url)
    http_server.stall()
    with ExitStack() as hung:
        for name in list(targets) * 4:
            line = f"GET /api/v1/targets/{name}/files/a"
            token = f"Authorization: Bearer token-of-{name}"
            hung.enter_context(raw_request(served.url, line, token))
        http_server.wait_for_stalled()
        assert served.tenant("t0").get("/status").status_code == 200
        served.stop()


def test_a_body_without_a_length_is_cut_off_at_the_limit(serve, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(writing, "MAX_REQUEST_BYTES", 1000)
    served = serve()
    for line in (f"PUT /api/v1{SITE}/files/a", f"POST /api/v1{SITE}/edits"):
        endless = {"body": b"3e9\r\n" + b"x" * 1001 + b"\r\n"}
        with raw_request(
            served.url, line, AUTHORIZED, "Transfer-Encoding: chunked", **endless
        ) as it:
            assert it.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_to_switch_protocols_loses_no_body(serve, remote, chunked):
    site = serve().tenant("site")
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    files = {"docs/small": b"small", "docs/large": b"large" * 200_000}
    for path, content in files.items():  # on one connection
        url = f"{SITE}/files/{path.removeprefix('docs/')}"
        site.put(url, content=iter([content]) if chunked else content, headers=offer, params=WAIT)
        assert site.get(url, headers=offer).content == content
    assert remote.files() == files


def test_half_of_a_body_is_not_stored(serve, remote):
    served = serve()
    line = f"PUT /api/v1{SITE}/files/half"
    raw_request(served.url, line, AUTHORIZED, "Content-Length: 10", body=b"12345").close()
    served.admin.put(f"{SITE}/files/whole", content=b"w", params=WAIT)
    assert list(remote.files()) == ["docs/whole"]


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """For requests that must all be turned away."""
    folder = tmp_path_factory.mktemp("idle")
    with Served(write_config(folder, "none.git", {"site": {"path": "docs"}})) as served:
        yield served
    assert served.server.unpublished == 0


@pytest.mark.parametrize(
    ("line", "token", "size", "status"),
    [
        (f"PUT /api/v1{SITE}/files/a", ADMIN, 100 * 2**20 + 1, 413),
        (f"POST /api/v1{SITE}/edits", ADMIN, 256 * 2**20 + 1, 413),
        (f"POST /api/v1{SITE}/resync", "", 10, 401),
        ("POST /api/v1/targets/other/edits", "token-of-site", 10, 403),
        (f"PUT /api/v1{SITE}/files/../a", ADMIN, 10, 400),
    ],
)
def test_the_answer_comes_before_the_body(idle, line, token, size, status):
    headers = (f"Authorization: Bearer {token}", f"Content-Length: {size}")
    with raw_request(idle.url, line, *headers) as connection:
        assert connection.recv(12) == b"HTTP/1.1 %d" % status


@pytest.mark.parametrize(
    ("path", "headers", "status", "cause"),
    [
        (".git/config", {}, 400, "Git's own directory"),
        ("%2E%2E/a", {}, 400, "'..'"),
        ("a%00", {}, 400, "NUL"),
        ("", {}, 400, "empty"),
        ("a" * 5000, {}, 400, "4,096 bytes"),
        ("a?author=Ada", {}, 400, "Name <email>"),
        ("a?author=A%0A%3Ca%3E%0Ax", {}, 400, "Name <email>"),
        ("a?author=%E9%20%3Ca%3E", {}, 400, "author"),
        ("a?autor=x", {}, 400, "did you mean author?"),
        ("a?wait=maybe", {}, 400, "wait"),
        ("a?wait=true&wait=false", {}, 400, "two values"),
        ("a?timeout=soon", {}, 400, "500ms"),
        ("a", {"If-Match": "abc"}, 400, "If-Match"),
        ("a", {"If-None-Match": '"abc" *'}, 400, "If-None-Match"),
        ("a", {"Content-Encoding": "gzip"}, 415, "Content-Encoding"),
        ("a", {"Content-Range": "bytes 0-0/2"}, 400, "whole body"),
        ("a", {"Content-Type": "multipart/form-data; boundary=x"}, 415, "form"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_write_names_its_cause(idle, path, headers, status, cause):
    response = idle.admin.put(f"{SITE}/files/{path}", content=b"x", headers=headers)
    assert response.status_code == status
    assert cause in response.json()["message"]


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("edits", "{", "not valid JSON"),
        ("edits", "[" * 100_000, "must be a table"),
        ("edits", "[]", "must be a table"),
        ("edits", "", "edits: is missing"),
        ("edits", '{"edits": [{"path": "a"}]}', "edits.0: give exactly one"),
        ("edits", '{"edits": [{"path": "a", "content": "", "delete": true}]}', "exactly one"),
        ("edits", '{"edits": [{"path": "a", "contents": ""}]}', "did you mean content?"),
        ("edits", '{"edits": [{"path": "a", "content": 5}]}', "edits.0.content: must be text"),
        ("edits", '{"edits": [{"path": "a", "content": "\\ud800"}]}', "nicode"),
        ("edits", '{"edits": [{"path": "a", "content_base64": "a-b_"}]}', "base64"),
        ("edits", '{"edits": [{"path": "a", "content": ""}], "message": "m"}', "atomic"),
        ("resync", '{"prune": true}', "give files"),
        ("resync", '{"files": {}, "prune": "false"}', "prune: must be true or false"),
        ("resync", '{"files": {"a": "1", "a": "2"}}', "appears twice"),
        ("resync", '{"files": {"a": ""}, "files_base64": {"a": ""}}', "in both"),
        ("resync", '{"files": {"a": "", "a/b": ""}}', "both a file and a directory"),
        ("save", '{"message": " "}', "empty"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_body_names_its_cause(idle, route, body, cause):
    response = idle.admin.post(f"{SITE}/{route}", content=body)
    assert response.status_code == 400
    assert cause in response.json()["message"]


@pytest.mark.parametrize("author", ["José%20<j@example.com>", "Ada <ada@example.com>"])
def test_a_url_that_is_not_encoded_names_the_remedy(idle, author):
    with raw_request(idle.url, f"PUT /api/v1{SITE}/files/a?author={author}", AUTHORIZED) as it:
        head, _, body = it.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400")
    assert "percent-encode" in json.loads(body)["message"]


def test_unknown_things_are_json_errors(idle):
    for path in ("/targets/none/files/a", "/receipts/1-x", "/nothing", "/status?target=none"):
        assert idle.admin.get(path).json()["error"] == "not_found"
    wrong_method = idle.admin.post(f"{SITE}/files/a")
    assert wrong_method.json()["error"] == "method_not_allowed"
    assert wrong_method.headers["allow"] == "PUT, DELETE, GET, HEAD"
    assert httpx.get(f"{idle.url}/healthz").json() == {"status": "ok"}
