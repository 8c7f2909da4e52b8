"""Clients mix reads, conditional writes and resyncs while plain Git pushes. A model checks it."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from branchworker import ABSENT, PreconditionFailed, blob_id
from branchworker.reads import inquiry
from fixtures.git import git
from fixtures.linearizability import Change, Step, is_linearizable

POLICIES = ["merge", "keep_both", "overwrite", "refuse"]
START = {"a": "a0", "b": "b0"}
FILES = "/targets/site/files"


def id_of(value):
    return ABSENT if value is None else blob_id(value.encode())


class OverPython:
    def __init__(self, served):
        self.site = served.service.target("site")

    def read(self, path):
        return None if (content := self.site.read(path)) is None else content.decode()

    def write(self, path, value, expect):
        try:
            return self.site.write(path, value, expect=id_of(expect)).id
        except PreconditionFailed:
            return None

    def resync(self, files):
        return self.site.resync(files, prune=True).id


class OverHttp:
    def __init__(self, served):
        self.http = served.tenant("site")

    def read(self, path):
        reply = self.http.get(f"{FILES}/{path}")
        return None if reply.status_code == 404 else reply.raise_for_status().text

    def write(self, path, value, expect):
        headers = {"If-None-Match": "*"} if expect is None else {"If-Match": f'"{id_of(expect)}"'}
        reply = self.http.put(f"{FILES}/{path}", content=value, headers=headers)
        return None if reply.status_code == 412 else reply.raise_for_status().json()["id"]

    def resync(self, files):
        body = {"files": files, "prune": True}
        return self.http.post("/targets/site/resync", json=body).raise_for_status().json()["id"]


def use(client, service, name, chance, outcomes):
    steps, last_read = [], dict(START)
    for number in range(30):
        path, value, began = chance.choice("ab"), f"{name}{number}", time.monotonic()
        if (roll := chance.random()) < 0.55:
            last_read[path] = client.read(path)
            steps.append(Step("read", Change({path: last_read[path]}), began, time.monotonic()))
            continue
        if roll < 0.95:
            change = Change({path: value}, {path: last_read[path]})
            receipt = client.write(path, value, last_read[path])
        else:
            change = Change(dict.fromkeys("ab") | {path: value}, is_resync=True)
            receipt = client.resync({path: value})
        steps.append(Step("accept" if receipt else "reject", change, began, time.monotonic()))
        if receipt:
            outcomes[change] = service.receipt(receipt).wait(60)
            steps.append(Step("settle", change, began, time.monotonic()))
    return steps


def push_until(done, clone, chance, commits):
    steps = []
    for number in itertools.count():
        if done.wait(chance.random() / 10):
            break
        git("fetch", "--quiet", cwd=clone)
        git("reset", "--quiet", "--hard", "origin/main", cwd=clone)
        (clone / (path := chance.choice("ab"))).write_text(value := f"git{number}")
        git("add", path, cwd=clone)
        git("commit", "--quiet", "-m", value, cwd=clone)
        began = time.monotonic()
        if "\n!" not in git("push", "--porcelain", cwd=clone, check=False):
            steps.append(Step("push", change := Change({path: value}), began, time.monotonic()))
            commits[change] = git("rev-parse", "HEAD", cwd=clone)
    return steps


@pytest.mark.parametrize(("seed", "policy"), list(enumerate(["merge", "overwrite", "refuse"])))
def test_a_model_gives_every_reply(serve, remote, tmp_path, monkeypatch, seed, policy):
    monkeypatch.setattr(inquiry, "_OPTIONAL_PATIENCE", 60)  # a busy machine is no hung remote
    remote.commit(START)
    served = serve({"site": {"on_conflict": policy}}, retry_initial="50ms", retry_max="50ms")
    served.service.target("site").atomic([]).wait(60)
    outcomes, commits, done = {}, {}, Event()
    with ThreadPoolExecutor(5) as pool:
        clone = remote.clone(tmp_path / "clone")
        writer = pool.submit(push_until, done, clone, random.Random(seed), commits)
        clients = [
            pool.submit(
                use, kind(served), served.service, name, random.Random(f"{seed}{name}"), outcomes
            )
            for name, kind in zip("wxyz", [OverPython, OverHttp] * 2, strict=True)
        ]
        try:
            callers = [client.result() for client in clients]
        finally:
            done.set()
    log = remote.log()
    places = {commit.id: place for place, commit in enumerate(log)}
    commits |= {change: it.commit for change, it in outcomes.items() if it.commit}
    assert sorted(commits.values()) == sorted(commit.id for commit in log[1:])
    for change, commit in commits.items():
        change.commit = places[commit]
        change.left_alone = frozenset(change.values) - set(log[change.commit].paths)
    assert is_linearizable([*callers, writer.result()], START)

    # A resync tells of whatever it replaced that was pushed after it had been accepted.
    accepted = {it.change: it.ended for steps in callers for it in steps if it.kind == "accept"}
    for push in writer.result():
        (path,) = push.change.values
        later = (
            it for it in commits if it.commit > push.change.commit and path in log[it.commit].paths
        )
        heir = min(later, key=lambda it: it.commit, default=None)
        if heir and heir.is_resync and accepted[heir] < push.began:
            assert (path, "overwritten") in [
                (it.path, it.resolution) for it in outcomes[heir].conflicts
            ]


def test_the_model_rejects_a_stale_read_and_a_lost_update():
    push = [Step("push", Change({"a": "git"}, commit=1), 0, 1)]
    assert is_linearizable([push, [Step("read", Change({"a": "a0"}), 0.5, 3)]], START)
    assert not is_linearizable([push, [Step("read", Change({"a": "a0"}), 2, 3)]], START)
    blind = Change({"a": "ours"}, {"a": "a0"}, commit=2)
    assert not is_linearizable(
        [push, [Step(it, blind, 0, 3) for it in ("accept", "settle")]], START
    )


@pytest.mark.parametrize("policy", POLICIES)
def test_a_counter_equals_the_number_of_successes(serve, remote, policy):
    remote.commit({"n": "0"})
    served = serve({"site": {"on_conflict": policy, "window": "20ms"}})

    def add_three_times(http):
        statuses = []
        while statuses.count(200) < 3:
            read = http.get(f"{FILES}/n")
            headers, content = {"If-Match": read.headers["etag"]}, str(int(read.text) + 1)
            statuses.append(
                http.put(f"{FILES}/n?wait=true", content=content, headers=headers).status_code
            )
        return statuses

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(add_three_times, [served.tenant("site") for _ in range(4)]))
    assert {status for statuses in replies for status in statuses} <= {200, 412}
    assert remote.files() == {"n": b"12"}
