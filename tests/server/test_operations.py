"""Metrics, events, the overview, and a real forge."""

from itertools import takewhile

from prometheus_client.parser import text_string_to_metric_families

from branchworker.server import event_stream
from fixtures.programs import wait_until
from fixtures.service import ADA, BO, events

WAIT = {"wait": "true"}


def scrape(served):
    text = served.admin.get(f"{served.url}/metrics").text
    return {
        (sample.name.removeprefix("branchworker_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_count_what_happened_under_fixed_labels(serve, http_server, http_remote):
    served = serve({"site": {"window": "1h"}}, url=http_remote.url, retry_initial="1h")
    admin, series = served.admin, scrape(served).keys()
    for path, author in (("a", ADA), ("b", BO), ("a", ADA)):  # the last changes nothing
        admin.put(f"/targets/site/files/{path}", content=path, params={"author": author})
    admin.post("/targets/site/flush")
    atomic = {"edits": [{"path": "c", "content": "ccc"}], "atomic": True}
    admin.post("/targets/site/edits", json=atomic, params=WAIT)
    http_server.fail(500)
    admin.post("/targets/site/resync", json={"files": {"d": "dddd"}})

    wait_until(lambda: scrape(served)["failures_total", "network"] == 1)
    wait_until(lambda: scrape(served)["branches", "failing"] == 1)
    metrics = scrape(served)
    assert metrics.keys() == series
    commits = {
        key[1]: value for key, value in metrics.items() if key[0] == "commits_total" and value
    }
    assert commits == {"identity": 2, "atomic": 1}
    assert metrics["pushes_total",] == http_server.pushes
    assert metrics["fetches_total",] >= 1
    assert metrics["edit_to_remote_seconds_count",] >= 3
    assert (metrics["backlog_edits",], metrics["backlog_bytes",]) == (1, 4)
    assert metrics["backlog_age_seconds",] > 0
    admission = admin.get("/debug/subprocess-admission").json()
    assert metrics["admission_capacity",] == admission["capacity"]
    for name, figures in admission["classes"].items():
        assert metrics["admission_attempts_total", name] == figures["attempts"]


def test_the_admin_can_follow_one_target(serve):
    served = serve({"site": {"path": "a"}, "other": {"path": "b"}})
    with events(served.admin, target="site") as heard:
        for name in ("other", "site"):
            served.admin.put(f"/targets/{name}/files/x", params=WAIT)
        before_the_push = list(takewhile(lambda event: event[0] != "published", heard))
    assert [(name, data["target"]) for name, data in before_the_push] == [("window_closed", "site")]


def test_a_listener_that_falls_behind_is_told_and_dropped(serve, monkeypatch):
    monkeypatch.setattr(event_stream, "MOST_UNSENT", 0)
    served = serve()
    with events(served.admin) as heard:
        served.admin.put("/targets/site/files/x")
        assert list(heard) == [("end", {"reason": "too_slow"})]


def test_gitea_with_a_token_and_a_protected_branch(serve, gitea, monkeypatch, tmp_path):
    repository = gitea.create("served", readme=True)
    monkeypatch.setenv("GIT_TOKEN", token := gitea.create_token())
    served = serve(
        {"site": {"path": "docs"}, "draft": {"branch": "draft"}},
        url=repository.url,
        origin={"token_env": "GIT_TOKEN"},
        retry_initial="1h",
    )
    site, draft = served.tenant("site"), served.tenant("draft")
    gitea.protect("served")
    held = site.put("/targets/site/files/a.md", content=b"a", params={"author": ADA}).json()
    assert draft.put("/targets/draft/files/b.md", content=b"b", params=WAIT).status_code == 200
    wait_until(lambda: site.get("/status").json()[0]["state"] == "failing")
    status = served.admin.get("/status")
    assert "protected branch" in status.json()[0]["last_error"]
    assert site.get(f"/receipts/{held['id']}").json()["status"] == "pending"

    gitea.unprotect("served")
    site.post("/targets/site/flush").raise_for_status()
    commit = site.get(f"/receipts/{held['id']}").json()["commit"]
    on_gitea = gitea.api("GET", f"/repos/{gitea.user}/served/git/commits/{commit}")
    assert on_gitea["commit"]["author"]["email"] == "ada@example.com"
    assert set(repository.files()) == {"README.md", "docs/a.md"}
    assert site.get("/targets/site/files/a.md").content == b"a"
    stored = (file.read_bytes() for file in (tmp_path / "state").rglob("*") if file.is_file())
    assert token.encode() not in b"".join([status.content, *stored])
