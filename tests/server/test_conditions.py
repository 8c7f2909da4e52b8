"""Conditional requests, bases, freshness and large reads."""

import os
from contextlib import ExitStack

import psutil
import pytest

from branchworker import blob_id
from branchworker.server import spool
from fixtures.programs import wait_until
from fixtures.service import raw_request

FILES = "/targets/site/files"
WAIT = {"wait": "true"}
TAG, OTHER = f'"{blob_id(b"1")}"', f'"{blob_id(b"other")}"'
TEXT = b"1\n2\n3\n4\n5\n"


def test_conditions_are_those_of_rfc_9110(serve, remote):
    remote.commit({"docs/a": "1"})
    site = serve().tenant("site")
    for path, headers, writing, reading in [
        ("a", {"If-Match": TAG}, 200, 200),
        ("a", {"If-Match": f'"x,y", {OTHER},{TAG}'}, 200, 200),
        ("a", [("If-Match", OTHER), ("If-Match", TAG)], 200, 200),
        ("a", {"If-Match": "*"}, 200, 200),
        ("a", {"If-Match": OTHER}, 412, 412),
        ("a", {"If-Match": f"W/{TAG}"}, 412, 412),
        ("a", {"If-Match": '"unknown"'}, 412, 412),
        ("a", {"If-None-Match": "*"}, 412, 304),
        ("a", {"If-None-Match": f"{OTHER}, W/{TAG}"}, 412, 304),
        ("a", {"If-None-Match": OTHER}, 200, 200),
        ("a", {"If-Match": "*", "If-None-Match": OTHER}, 200, 200),
        ("a", {"If-Match": "*", "If-None-Match": TAG}, 412, 304),
        ("a", {"If-Match": OTHER, "If-None-Match": "*"}, 412, 412),
        ("b", {"If-Match": "*"}, 412, 404),
        ("b", {"If-Match": f'"{"0" * 40}"'}, 412, 404),
        ("b", {"If-None-Match": "*"}, 200, 404),
    ]:
        url = f"{FILES}/{path}"
        read = site.get(url, headers=headers)
        written = site.put(url, content="1", headers=headers, params=WAIT)
        assert (written.status_code, read.status_code) == (writing, reading), headers
    refused = site.delete(f"{FILES}/a", headers={"If-Match": OTHER})
    assert (refused.status_code, refused.json()["error"]) == (412, "precondition_failed")
    edits = [{"path": "a", "delete": True, "expect": OTHER.strip('"')}]
    assert site.post("/targets/site/edits", json={"edits": edits}).status_code == 412
    stale = site.post("/targets/site/resync", json={"files": {}}, headers={"If-Match": OTHER})
    assert stale.status_code == 400
    remote.commit({"docs/a": "theirs"})
    late = site.put(f"{FILES}/a", content="2", headers={"If-Match": TAG}, params=WAIT)
    assert (late.status_code, site.get("/status").json()[0]["state"]) == (412, "healthy")
    assert remote.files() == {"docs/a": b"theirs", "docs/b": b"1"}


def test_a_base_merges_and_gets_no_tag_for_other_bytes(serve, remote):
    remote.commit({"docs/a": TEXT})
    site = serve().tenant("site")
    based = WAIT | {"base": site.get(f"{FILES}/a").headers["etag"]}
    remote.commit({"docs/a": b"0\n" + TEXT})
    for content, status in [(TEXT + b"6\n", 200), (TEXT, 200), (b"rival", 412)]:
        reply = site.put(f"{FILES}/a", content=content, params=based)
        assert (reply.status_code, "etag" in reply.headers) == (status, False)
    assert remote.files() == {"docs/a": b"0\n" + TEXT + b"6\n"}


def test_a_read_is_as_fresh_as_it_asks(serve, http_server, http_remote):
    http_remote.commit({"docs/a": "1"})
    site = serve(url=http_remote.url).tenant("site")
    site.get(f"{FILES}/a")
    http_server.fail(503)
    assert (
        site.get(f"{FILES}/a", headers={"Cache-Control": "no-transform, MAX-AGE=600"}).text == "1"
    )
    for headers in ({}, {"Cache-Control": "max-age=600, no-cache"}):
        failed = site.get(f"{FILES}/a", headers=headers)
        assert (failed.status_code, http_remote.url in failed.text) == (502, False)


@pytest.mark.parametrize("published", [True, False])
def test_slow_readers_of_a_large_file_share_one_copy_on_disk(serve, monkeypatch, published):
    monkeypatch.setattr(spool, "BYTES_PER_TARGET", 30 << 20)
    served, content = serve({"site": {"window": "1h"}}), os.urandom(1 << 10) * (20 << 10)
    site, process = served.tenant("site"), psutil.Process()
    site.put(f"{FILES}/big", content=content)
    site.put(f"{FILES}/other", content=content + b"!")
    if published:
        served.service.flush()
    with ExitStack() as readers:
        before = process.memory_info().rss
        for _ in range(20):
            line, token = f"GET /api/v1{FILES}/big", "Authorization: Bearer token-of-site"
            reader = readers.enter_context(raw_request(served.url, line, token))
            assert reader.recv(12) == b"HTTP/1.1 200"
        assert process.memory_info().rss - before < 3 * len(content)
        assert site.get(f"{FILES}/other").status_code == 503
        assert site.head(f"{FILES}/other").headers["content-length"] == str(len(content) + 1)
        assert site.get(f"{FILES}/big").content == content
    wait_until(lambda: site.get(f"{FILES}/other").status_code == 200)
