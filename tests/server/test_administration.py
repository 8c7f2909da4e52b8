"""Changes without a restart, made through one of two services and seen through the other."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event, current_thread

import pytest

from branchworker import GitTarget, Service
from branchworker.events.errors import InvalidInput, Paused, Unavailable
from branchworker.server import secret_files
from branchworker.server.config import load
from branchworker.testing import ManualClock
from branchworker.workers.journal.uses import UsedByPeer
from fixtures.git import BareRemote
from fixtures.programs import wait_until
from fixtures.service import ADMIN, Served, events, raw_request, write_config

WAIT = {"wait": "true"}
BLOG = {"remote": "origin", "path": "blog", "window": 0}
SITE = {"site": {"path": "docs"}}


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def timed(tmp_path, remote, clock):
    with ExitStack() as running:
        yield lambda targets: running.enter_context(
            Served(write_config(tmp_path, remote.url, targets), clock=clock)
        )


def statuses(served, *tokens):
    return [served.client(it).get("/status").status_code for it in tokens]


def test_remotes(serve, remote, tmp_path, monkeypatch):
    one, two = serve({}), serve({})
    first, second = (BareRemote(tmp_path / f"{it}.git") for it in "ab")
    wiki = {"url": first.url, "branches": ["drafts/*"]}
    assert one.admin.put("/remotes/wiki", json=wiki).status_code == 201
    short = str(tmp_path / "a")
    for place in ("wiki", first.url, short, f"file://{short}/"):
        assert "allows only drafts/*" in two.admin.put("/targets/w", json={"remote": place}).text
    target = {"remote": "wiki", "branch": "drafts/a", "window": 0}
    two.admin.put("/targets/w", json=target).raise_for_status()
    assert one.admin.get("/targets/w").json()["settings"]["branch"] == "drafts/a"
    listed = [(it["name"], it["targets"]) for it in one.admin.get("/remotes").json()]
    assert listed == [("origin", []), ("wiki", ["w"])]

    monkeypatch.setenv("PGPASSWORD", "hunter22")
    local = "http://127.0.0.1:1/a.git"
    for bad, cause in (
        (wiki | {"branches": ["main"]}, "target w: branch"),
        ({"url": first.url}, "branches: is missing"),
        (wiki | {"url": "http://me:hunter22@127.0.0.1:1/a.git"}, "holds a credential"),
        (wiki | {"token": "hunter22"}, "token_env or token_file"),
        (wiki | {"url": local, "token_env": "hunter22"}, "not set"),
        (wiki | {"url": local, "token_env": "PGPASSWORD"}, "database's password"),
    ):
        refusal = one.admin.put("/remotes/wiki", json=bad)
        assert refusal.status_code == 400
        assert cause in refusal.text and "hunter22" not in refusal.text
    assert [one.admin.delete(f"/remotes/{it}").status_code for it in ("wiki", "origin")] == [
        409
    ] * 2

    one.admin.put("/remotes/wiki", json=wiki | {"url": second.url}).raise_for_status()
    assert two.admin.put("/targets/w/files/a", params=WAIT).status_code == 200
    assert list(second.files("drafts/a")) == ["a"]
    two.admin.delete("/targets/w").raise_for_status()
    one.admin.delete("/remotes/wiki").raise_for_status()
    assert two.admin.get("/remotes/wiki").status_code == 404


def test_a_remote_of_the_file_shows_no_password_and_binds_its_targets(serve):
    served = serve({}, url="http://me:hunter22@127.0.0.1:1/a.git")
    assert "hunter22" not in served.admin.get("/remotes").raise_for_status().text
    with pytest.raises(InvalidInput, match=r"targets\.site: branch: remote origin allows only x"):
        serve(origin={"branches": ["x"]})


def test_another_name_is_no_way_around_the_files_list_of_branches(serve, remote):
    admin = serve({}, origin={"branches": ["drafts/*"]}).admin
    admin.put("/remotes/alias", json={"url": remote.url}).raise_for_status()
    assert "origin allows only drafts/*" in admin.put("/targets/w", json={"remote": "alias"}).text
    admin.put("/targets/w", json={"remote": "alias", "branch": "drafts/a"}).raise_for_status()


def test_rival_changes_of_one_target_end_alike_everywhere(serve):
    services = [serve({}), serve({})]

    def put(number):
        return services[number % 2].admin.put("/targets/blog", json=BLOG | {"path": f"p{number}"})

    with ThreadPoolExecutor(2) as threads:
        replies = list(threads.map(put, range(12)))
    assert sorted(it.status_code for it in replies) == [200] * 11 + [201]
    (token,) = filter(None, (it.json()["token"] for it in replies))
    wait_until(lambda: all(statuses(it, token) == [200] for it in services))
    assert len({it.service.target("blog").policy.prefix for it in services}) == 1


def test_old_tokens_work_for_their_overlap_and_through_a_restart(timed, clock, tmp_path):
    def rotate(overlap):
        query = {"rotate_token": "true", "overlap": overlap}
        return one.admin.put("/targets/blog", json=BLOG, params=query).json()["token"]

    one, two = timed(SITE), timed(SITE)
    old, new = rotate(0), rotate("1h")
    assert statuses(two, old, new) == [200, 200]
    (tmp_path / "site.token").write_text("next")
    one.admin.post("/reload?overlap=1h").raise_for_status()
    assert statuses(two, "token-of-site", "next") == [200, 200]
    two.stop()
    with Served(one.config, clock=clock) as three:
        assert statuses(three, old, "token-of-site") == [200, 200]
        with events(three.client(old)) as heard:
            clock.advance(3601)
            assert list(heard) == [("end", {"reason": "revoked"})]
        assert statuses(three, old, "token-of-site", new, "next") == [403, 403, 200, 200]
        assert statuses(three, new, rotate("1h"), rotate(0)) == [403, 403, 200]


def test_tokens_that_only_read(serve, tmp_path):
    for name in ("reports", "metrics", "reader"):
        (tmp_path / name).write_text(name)
    targets = {"site": {"path": "docs", "read_token_file": "reader"}}
    one, two = (
        serve(targets, read_token_file="reports", metrics_token_file="metrics") for _ in range(2)
    )
    one.admin.put("/targets/blog", json=BLOG).raise_for_status()
    generated = one.admin.post("/targets/blog/read-token").json()["token"]
    asked = ("/status?target=site", "/status?target=blog", "/remotes", f"{two.url}/metrics")
    for token, expected in {
        "reader": [200, 403, 403, 403],
        generated: [403, 200, 403, 403],
        "reports": [200, 200, 200, 200],
        "metrics": [403, 403, 403, 200],
    }.items():
        http = two.client(token)
        assert [http.get(it).status_code for it in asked] == expected
        changes = [http.put(f"/targets/{it}/files/a") for it in ("site", "blog")]
        assert {it.status_code for it in (*changes, http.post("/reload"))} == {403}
    one.admin.delete("/targets/blog").raise_for_status()
    one.admin.put("/targets/blog", json=BLOG).raise_for_status()
    assert statuses(two, generated) == [403]
    with events(two.client("reader")) as heard:
        (tmp_path / "reader").write_text("metrics")
        (tmp_path / "metrics").write_text("reader")
        one.admin.post("/reload").raise_for_status()
        assert list(heard) == [("end", {"reason": "revoked"})]


def test_an_overlap_ends_with_a_revocation_and_passes_to_no_new_target(serve, remote, tmp_path):
    for name in ("site", "blog"):
        (tmp_path / f"{name}.read").write_text(f"reads-{name}")
    one = serve({"site": {"path": "docs", "read_token_file": "site.read"}})
    one.admin.put("/targets/blog", json=BLOG | {"read_token_file": "blog.read"})
    assert one.admin.put("/targets/blog?overlap=1h", json=BLOG).status_code == 400
    one.admin.put("/targets/blog?overlap=1h&rotate_token=true", json=BLOG)
    write_config(tmp_path, remote.url, SITE)
    one.admin.post("/reload?overlap=1h")
    assert statuses(one, "reads-site", "reads-blog") == [200, 200]
    one.admin.delete("/targets/blog/read-token").raise_for_status()
    one.stop()
    two = serve({})
    two.admin.put("/targets/site", json=BLOG | {"path": "private"}).raise_for_status()
    assert statuses(two, "reads-site", "reads-blog") == [403, 403]


def test_a_paused_branch_looks_for_a_key_off_the_event_loop(serve, monkeypatch):
    def put(key):
        return served.admin.put("/targets/site/files/a", headers={"Idempotency-Key": key})

    served = serve({"site": {"window": "1h"}})
    first, journal, threads = put("1").json()["id"], served.service.context.journal, []
    find = journal.find_duplicate
    monkeypatch.setattr(
        journal, "find_duplicate", lambda it: threads.append(current_thread().name) or find(it)
    )
    gate = served.service.target("site").worker.gate
    monkeypatch.setattr(gate, "_refusal", lambda _: lambda: Paused("paused", 1))
    assert (put("1").json()["id"], put("2").json()["error"]) == (first, "paused")
    assert threads and "branchworker-http" not in threads


def test_the_limit_on_rate(timed, clock):
    site = timed({"site": {"max_rate": 0.5}}).tenant("site")

    def put(key):
        return site.put("/targets/site/files/a", headers={"Idempotency-Key": key})

    first, second = put("1"), put("2")
    assert (first.status_code, second.status_code, second.headers["Retry-After"]) == (202, 429, "2")
    assert put("1").json()["id"] == first.json()["id"]
    clock.advance(2)
    assert put("2").status_code == 202


def test_the_limit_on_backlog_is_shared(serve):
    one, two = (serve({"site": {"max_backlog": "8KiB", "window": "1h"}}) for _ in range(2))

    def put(served, key, size=5000):
        headers = {"Idempotency-Key": key}
        return served.admin.put("/targets/site/files/a", content=b"x" * size, headers=headers)

    assert put(one, "1").status_code == 202
    two.service.context.journal.catch_up()
    full = put(two, "2")
    assert (full.status_code, full.json()["error"]) == (503, "backlog_full")
    assert "Retry-After" in full.headers
    assert (put(two, "1").status_code, put(two, "3", 9000).status_code) == (202, 413)
    two.admin.post("/targets/site/flush").raise_for_status()
    assert put(two, "2").status_code == 202


def test_a_reload_holds_everywhere_or_changes_nothing(serve, remote, tmp_path):
    one, two = serve(), serve()
    one.admin.put("/targets/blog", json=BLOG).raise_for_status()
    receipt = one.tenant("site").put("/targets/site/files/a", params=WAIT).json()["id"]
    good = {"site": {"path": "moved"}, "wiki": {"path": "docs"}}
    for targets, cause in (
        (good | {"x": {"windw": 1}}, "targets.x.windw: unknown key"),
        (good | {"x": {"path": "blog/in"}}, "overlaps"),
        (good | {"x": {"path": "x", "token_file": "absent"}}, "targets.x: token_file"),
    ):
        write_config(tmp_path, remote.url, targets)
        (tmp_path / "site.token").write_text("next")
        refusal = one.admin.post("/reload")
        assert refusal.status_code == 400 and cause in refusal.text
        assert statuses(one, "token-of-site", "next", "token-of-wiki") == [200, 403, 403]
    for served in (one, two):
        served.tenant("site").get(f"/receipts/{receipt}").raise_for_status()
        served.tenant("site").put("/targets/site/files/a", params=WAIT).raise_for_status()

    write_config(tmp_path, remote.url, good, push_cooldown=9)
    assert one.admin.post("/reload").json()["needs_restart"] == ["push_cooldown"]
    for name in good:
        two.tenant(name).put(f"/targets/{name}/files/b", params=WAIT).raise_for_status()
    assert set(remote.files()) == {"docs/a", "docs/b", "moved/b"}
    write_config(tmp_path, remote.url, {})
    two.server.reload()
    assert [it["name"] for it in one.admin.get("/targets").json()] == ["blog"]


def test_a_process_that_misses_a_reload_trusts_no_file_until_it_is_mended(serve, remote, tmp_path):
    def readiness():
        return two.admin.get(f"{two.url}/readyz").status_code

    (far := tmp_path / "far").mkdir()
    one = serve()
    with Served(write_config(far, remote.url, SITE, state_dir=str(tmp_path / "state"))) as two:
        generated = one.admin.put("/targets/blog", json=BLOG).json()["token"]
        tokens, good = ("token-of-site", "next", ADMIN, generated), two.config.read_text()
        two.config.write_text(good + "windw = 1")
        for folder in (tmp_path, far):
            (folder / "site.token").write_text("next")
        with events(two.tenant("site")) as heard:
            one.admin.post("/reload").raise_for_status()
            assert (statuses(two, *tokens), readiness()) == ([503, 503, 503, 200], 503)
            assert list(heard) == [("end", {"reason": "unavailable"})]
        (far / "mended").write_text(good)
        (far / "mended").replace(two.config)
        wait_until(lambda: readiness() == 200)
        assert statuses(two, *tokens) == [403, 200, 200, 200]


def test_a_push_is_counted_in_one_process(serve):
    one, two = serve(), serve()
    with events(one.admin) as first, events(two.admin) as second:
        two.admin.put("/targets/site/files/a", params=WAIT).raise_for_status()
        assert all("published" in (name for name, _ in it) for it in (first, second))
    for served in (one, two):
        served.service.context.notifier.drain()
    texts = [it.admin.get(f"{it.url}/metrics").text for it in (one, two)]
    assert sorted("branchworker_pushes_total 1.0" in it for it in texts) == [False, True]


def test_a_process_that_never_knew_the_old_token_refuses_an_overlap(serve, tmp_path):
    one = serve()
    (tmp_path / "site.token").write_text("next")
    with Served(one.config) as two:
        assert "no token has changed" in two.admin.post("/reload?overlap=1h").text
        assert statuses(one, "token-of-site") == [200]
        reloaded = one.admin.post("/reload?overlap=1h").json()
        assert reloaded["replaced_tokens"] == ["targets.site.token"]
        assert statuses(two, "token-of-site", "next") == [200, 200]


def test_a_start_that_would_move_a_peers_target_points_to_a_reload(serve):
    serve()
    with pytest.raises(InvalidInput, match="/api/v1/reload"):
        serve({"site": {"path": "moved"}})


def test_a_change_that_fails_leaves_no_trace(serve, remote, tmp_path):
    def put(served):
        url, key = "/targets/site/files/a?wait=true&timeout=10&cursor=7", {"Idempotency-Key": "1"}
        return served.admin.put(url, headers=key).json()["id"]

    one, two = serve(), serve()
    first, moved = put(two), {"site": {"path": "moved"}, "new": {"path": "new"}}
    write_config(tmp_path, remote.url, moved | {"x": {"path": "moved/in"}})
    assert "overlaps" in one.admin.post("/reload").text
    shown = [(it["target"], it["cursor"]) for it in one.admin.get("/status").json()]
    assert (shown, put(one), put(two)) == ([("site", "7")], first, first)
    one.stop()
    with Service(two.service.state_dir) as other, pytest.raises(InvalidInput, match="overlaps"):
        other.add_target(GitTarget("other", remote.url, path="docs"))
    write_config(tmp_path, remote.url, moved)
    two.admin.post("/reload").raise_for_status()
    assert two.service.target("site").cursor is None and put(two) != first


def test_a_dormant_target_stands_in_the_way_of_no_reload(serve, remote, tmp_path):
    first = serve({})
    token = first.admin.put("/targets/blog", json=BLOG).json()["token"]
    first.stop()
    served = serve({"site": {"path": "blog"}})
    (tmp_path / "site.token").write_text("next")
    served.admin.post("/reload").raise_for_status()
    served.admin.put("/remotes/wiki", json={"url": remote.url}).raise_for_status()
    assert statuses(served, "token-of-site", "next", token) == [403, 200, 403]
    write_config(tmp_path, remote.url, SITE)
    served.admin.post("/reload").raise_for_status()
    assert statuses(served, token) == [200]


def test_a_peer_that_is_briefly_in_the_way_undoes_no_reload(serve, remote, tmp_path):
    def in_the_way(*_):
        del two.service.add_target
        raise UsedByPeer("another process is trying a target there")

    one, two = serve(), serve()
    two.service.add_target = in_the_way
    write_config(tmp_path, remote.url, {"wiki": {"path": "wiki"}})
    one.admin.post("/reload").raise_for_status()
    assert statuses(two, "token-of-site", "token-of-wiki") == [403, 200]


def test_a_target_starts_once_the_journal_is_back(serve, monkeypatch):
    def away(*_):
        raise Unavailable("the database x at somewhere is away")

    one, two = serve({}), serve({})
    with monkeypatch.context() as patch:
        patch.setattr(two.service.context.journal, "join", away)
        token = one.admin.put("/targets/blog", json=BLOG).json()["token"]
        refusal = two.client(token).get("/status")
        assert refusal.status_code == 503 and "somewhere" not in refusal.text
        assert "key" not in refusal.text.lower()
        assert "Idempotency-Key" in two.client(token).put("/targets/blog/files/a").text
    assert statuses(two, token) == [200]


@pytest.mark.one_engine
def test_replicas_while_the_database_is_away(postgres, remote, tmp_path):
    def replica(name, **settings):
        url = postgres.url(database)
        return Served(
            write_config(tmp_path, remote.url, {}, state_dir=name, database=url, **settings)
        )

    def allow(allowed):
        postgres.run(f"ALTER DATABASE {database} ALLOW_CONNECTIONS {allowed}")

    def probe(path):
        return two.client(None).get(two.url + path).status_code

    database = postgres.create()
    with replica("one") as one, replica("two") as two:
        blog = two.client(one.admin.put("/targets/blog", json=BLOG).json()["token"])
        assert blog.put("/targets/blog/files/a", params=WAIT).status_code == 200
        allow(False)
        postgres.cut_connections(database)
        wait_until(lambda: probe("/readyz") == 503)
        refusal = blog.get("/targets/blog/files/a")
        assert (refusal.status_code, probe("/healthz")) == (503, 200)
        assert database not in refusal.text and "Retry-After" in refusal.headers
        metrics = f"{two.url}/metrics"
        wait_until(lambda: "branchworker_journal_readable 0.0" in two.admin.get(metrics).text)
        assert "branchworker_pushes_total" in two.admin.get(metrics).text
        assert [it.get(metrics).status_code for it in (blog, two.client("wrong"))] == [403, 403]
        allow(True)
        wait_until(lambda: probe("/readyz") == 200)
        assert blog.put("/targets/blog/files/b", params=WAIT).status_code == 200
    one.config.write_text(one.config.read_text().replace('token_file = "admin.token"', ""))
    with pytest.raises(InvalidInput, match="token_env or token_file"):
        Served(one.config)


@pytest.mark.parametrize(
    ("database", "is_secret"),
    [("postgresql://me:pw@db/x", True), ("password=pw", True), ("postgresql://me@db:1/x", False)],
)
def test_a_file_with_the_databases_password_is_a_secret(tmp_path, remote, database, is_secret):
    file = write_config(tmp_path, remote.url, {}, database=database)
    assert (file in secret_files.of_service(load(file))) == is_secret


def test_a_request_is_not_judged_by_a_look_that_began_before_it(serve, monkeypatch):
    def slow_revision():
        found = revision()
        looking.set()
        go_on.wait(30)
        return found

    one, two = serve({}), serve({})
    token = one.admin.put("/targets/blog", json=BLOG).json()["token"]
    assert statuses(two, token) == [200]
    journal, looking, go_on = two.service.context.journal, Event(), Event()
    revision, follower = journal.definitions_revision, two.server._api._parts.follower
    monkeypatch.setattr(follower, "_is_remote", True)
    wait_until(lambda: not follower._is_looking)
    monkeypatch.setattr(journal, "definitions_revision", slow_revision)
    assert looking.wait(30)
    one.admin.delete("/targets/blog").raise_for_status()
    with raw_request(two.url, "GET /api/v1/status", f"Authorization: Bearer {token}") as asked:
        wait_until(lambda: follower._waiting)
        assert two.client(None).get(f"{two.url}/healthz").status_code == 200
        go_on.set()
        assert b" 403 " in asked.recv(100)


def test_a_stop_closes_a_quiet_connection_before_it_takes_no_more_edits(serve, monkeypatch):
    served = serve()
    with raw_request(served.url, "GET /readyz") as kept:
        assert kept.recv(4096).startswith(b"HTTP/1.1 200")
        rest, close = [], served.service.close
        with monkeypatch.context() as patch:
            patch.setattr(served.service, "close", lambda: rest.append(kept.makefile("rb").read()))
            served.stop()
        close()
    assert b"HTTP" not in rest[0]


def test_a_stop_serves_what_open_connections_send(serve, remote):
    served = serve()
    line, token = "PUT /api/v1/targets/site/files/{}", f"Authorization: Bearer {ADMIN}"
    with (
        raw_request(served.url, line.format("a"), token, "Content-Length: 2", body=b"a") as begun,
        socket.create_connection(begun.getpeername(), 60) as idle,
        socket.create_connection(begun.getpeername(), 60) as probe,
        ThreadPoolExecutor() as threads,
    ):
        stopped = threads.submit(served.stop)
        wait_until(lambda: served.server._api._parts.connections.is_draining)
        probe.sendall(b"GET /readyz HTTP/1.1\r\n\r\n")
        idle.sendall(f"{line.format('b')} HTTP/1.1\r\n{token}\r\n\r\n".encode())
        replies = [it.makefile("rb").read() for it in (probe, idle)]
        begun.sendall(b"a")
        replies.append(begun.makefile("rb").read())
        stopped.result()
    assert [it.split()[1] for it in replies] == [b"503", b"202", b"202"]
    assert all(it.count(b"connection: close") == 1 for it in replies)
    assert remote.files() == {"docs/a": b"aa", "docs/b": b""}
