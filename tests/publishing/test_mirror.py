"""The mirror is a cache: damage costs one rebuild, and nothing else causes one."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from branchworker import GitTarget, NotPublished, Write, blob_id
from branchworker.admission import Failure, GitError, WorkClass, require_git
from branchworker.testing import advance, settle
from branchworker.workers.publishing import fetching, repack
from branchworker.workers.publishing.damage import suggests_damage
from branchworker.workers.publishing.generations import REBUILD_INTERVAL
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.remote import Remote
from fixtures.damage import DAMAGE, damage
from fixtures.git import git
from fixtures.programs import wait_until
from fixtures.services import mirror_of

MAIN = "refs/heads/main"
WORK = WorkClass.INTERACTIVE


def publish(target, path, content, **options):
    receipt = target.write(path, content, **options)
    target.flush()
    return receipt.outcome


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_repaired_without_a_failure(start, remote, kind):
    remote.commit({"old.md": "old"})
    remote.commit({"dir/a.md": "0"})
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    publish(site, "dir/b.md", "1")
    settle(service)
    assert damage(mirror_of(service), kind)
    publish(site, "dir/b.md", "2")
    remote.commit({"theirs.md": "3"})
    publish(site, "dir/b.md", "4")
    service.add_target(GitTarget("new", remote.url, "new")).write("c.md", "5")
    service.flush()
    assert [commit.paths[0] for commit in remote.log("new")] == [
        "old.md", "dir/a.md", "dir/b.md", "dir/b.md", "theirs.md", "dir/b.md", "c.md",
    ]  # fmt: skip
    remote.fsck()


def test_a_rotten_blob_is_not_taken_for_a_refusal(start, http_server, http_remote):
    """Git copies a stored object into a push unchecked, so it is the remote that objects."""
    service = start()
    site = service.add_target(GitTarget("site", http_remote.url))
    content = "".join(blob_id(b"%d" % n) for n in range(2000))
    http_server.drop_push()
    with pytest.raises(NotPublished):
        publish(site, "a.md", content)
    http_server.heal()
    damage(mirror_of(service), "objects/pack/*.pack garbled")
    service.flush()
    assert http_remote.files() == {"a.md": content.encode()}


def test_locks_left_by_a_killed_run_cost_no_rebuild(start, remote, commands):
    remote.commit({"a.md": "0"})
    with start() as service:
        publish(service.add_target(GitTarget("site", remote.url)), "a.md", "1")
    mirror = mirror_of(service)
    (mirror / "tmp_fetch_abc").mkdir()
    (mirror / "shallow.lock").touch()
    (mirror / "objects/pack/tmp_pack_abc").touch()
    remote.commit({"b.md": "2"})
    publish(start().add_target(GitTarget("site", remote.url)), "a.md", "3")
    assert commands.count("init") == 1
    assert not [*mirror.rglob("*.lock"), *mirror.rglob("tmp_*")]


@pytest.mark.parametrize("fault", ["drop_push", "drop_reply", 429, 502, 401])
def test_a_bad_network_rebuilds_nothing(start, http_server, http_remote, commands, fault):
    for text in ("history", "that the mirror", "does not have"):
        http_remote.commit({"README.md": text})
    service = start()
    site = service.add_target(GitTarget("site", http_remote.url))
    publish(site, "a.md", "first")
    http_server.fail(fault) if isinstance(fault, int) else getattr(http_server, fault)()
    for number in range(4):
        with pytest.raises(NotPublished) as failure:
            publish(site, "a.md", str(number))
        assert "Could not read" not in str(failure.value)
    http_server.heal()
    advance(service, "1m")
    service.flush()
    assert len(http_remote.log()) == 8
    assert commands.count("init") == 1


@pytest.mark.parametrize(
    "words",
    [
        "fatal: early EOF\nfatal: pack is corrupted (SHA1 mismatch)",
        "fatal: inflate returned -5\nfatal: fetch-pack: invalid index-pack output",
        "fatal: git upload-pack: aborting due to possible repository corruption on the remote side",
        "fatal: write error: No space left on device",
    ],
)
def test_trouble_elsewhere_is_never_damage(words):
    assert not suggests_damage(GitError(Failure.OTHER, words, words), earlier_failures=10)


def test_a_failure_that_a_rebuild_does_not_cure_rebuilds_rarely(start, remote, commands):
    def fail_imports(name):
        if name == "fast-import":
            raise GitError(Failure.OTHER, "words that nobody foresaw")

    commands.before = fail_imports
    service = start(retry_initial="1h", retry_max="1h")
    site = service.add_target(GitTarget("site", remote.url))
    site.write("a.md", "1")
    rebuilds = []
    for wait in (0, 0, 0, 0, 0, REBUILD_INTERVAL):
        service.context.clock.advance(wait)
        with pytest.raises(NotPublished, match="nobody foresaw"):
            service.flush()
        rebuilds.append(commands.count("init") - 1)
    assert rebuilds == [0, 0, 1, 1, 1, 2]


@pytest.mark.parametrize("moves", [1, 3])
def test_a_new_branch_follows_a_parent_that_moves_under_it(start, remote, commands, moves):
    remote.commit({"a.md": "old"})
    remote.commit({"a.md": "0"})

    def move_parent(name):
        if name == "push" and commands.count("push") <= moves:
            remote.commit({"a.md": str(len(commands))})

    commands.before = move_parent
    publish(start().add_target(GitTarget("site", remote.url, "new")), "b.md", "1")
    assert remote.log("new")[-1].parents == (remote.tip(),)
    assert commands.count("init") == 1


def test_a_parent_that_never_rests_is_named(start, remote, commands):
    remote.commit({"a.md": "0"})
    commands.before = lambda name: name == "push" and remote.commit({"a.md": str(len(commands))})
    with pytest.raises(NotPublished, match="parent of this new branch moved"):
        publish(start().add_target(GitTarget("site", remote.url, "new")), "b.md", "1")
    assert commands.count("init") == 1


@pytest.mark.parametrize("version", [0, 2])
@pytest.mark.parametrize("server", ["filters", "no filters", "filters but no single objects"])
def test_a_merge_gets_its_blobs_from_any_server(start, http_server, home, version, server):
    (home / ".gitconfig").write_text(f"[protocol]\nversion = {version}\n")
    remote = http_server.create(allow_filters=server != "no filters")
    if server == "filters but no single objects":
        remote.git("config", "uploadpack.allowAnySHA1InWant", "false")
    base = b"1\n2\n3\n4\n5\n"
    remote.commit({"a.md": base})
    site = start().add_target(GitTarget("site", remote.url))
    publish(site, "b.md", "first contact")
    remote.commit({"a.md": base.replace(b"1", b"theirs")})
    outcome = publish(site, "a.md", base.replace(b"5", b"ours"), base=blob_id(base))
    assert [conflict.resolution for conflict in outcome.conflicts] == ["merged"]
    assert remote.files()["a.md"] == b"theirs\n2\n3\n4\nours\n"


def test_a_push_does_not_make_the_server_walk_its_history(start, remote, tmp_path, monkeypatch):
    remote.commit({"a.md": "old"})
    remote.commit({"a.md": "0"})
    monkeypatch.setenv("GIT_TRACE_PACKET", str(tmp_path / "trace"))
    publish(start().add_target(GitTarget("site", remote.url)), "a.md", "1")
    trace = (tmp_path / "trace").read_text()
    assert "push> " in trace
    assert ("push> shallow" in trace) == (require_git() >= (3,))


def test_rewriting_a_large_file_fetches_no_delta_base(start, http_server, http_remote):
    text = "".join(f"{blob_id(b'%d' % n)}\n" for n in range(5000))
    http_remote.commit({"big.txt": text})
    site = start().add_target(GitTarget("site", http_remote.url))
    publish(site, "a.md", "first contact")
    http_server.requests.clear()
    for ending in ("one", "two"):
        publish(site, "big.txt", text + ending)
    assert len(http_server.requests) == 4
    assert http_server.requests[-1].size < 2000
    assert http_remote.files()["big.txt"].endswith(b"two")


def test_repacking_beside_fetches_imports_and_readers(start, remote, commands, monkeypatch):
    monkeypatch.setattr(repack, "MOST_PACKS", 3)
    remote.commit({"old.md": "old"})
    service = start()
    targets = [service.add_target(GitTarget(f"t{n}", remote.url, f"b{n}")) for n in range(3)]
    problems = []

    def work(target):
        try:
            for number in range(10):
                target.atomic([Write("a.md", f"{target.name} {number}")])
                target.flush()
                assert target.read("old.md") == b"old"
                remote.commit({"theirs.md": str(number)}, branch=target.worker.backlog.name)
        except Exception as error:
            problems.append(error)

    threads = [threading.Thread(target=work, args=(target,)) for target in targets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    settle(service)
    assert not problems
    assert commands.count("pack-objects") > 2
    assert commands.count("init") == 1
    assert [len(remote.log(f"b{n}")) for n in range(3)] == [21] * 3


BROKEN_OFF = "fatal: fetch-pack: invalid index-pack output"


@pytest.mark.parametrize(
    ("kind", "words", "earlier_failures", "rebuilds"),
    [
        (Failure.OTHER, "fatal: pack has 2 unresolved deltas", 0, True),
        (Failure.NETWORK, "error: non-monotonic index m.git/objects/pack/pack-1.idx", 0, True),
        (Failure.OTHER, f"fatal: cannot read existing object {'a' * 40}", 0, True),
        (Failure.NETWORK, "fatal: early EOF", 9, False),
        (Failure.NETWORK, "remote: error: r.git/objects/pack/pack-1.pack is corrupt", 9, False),
        (Failure.OTHER, "fatal: write error: No space left on device", 9, False),
    ],
)
def test_damage_is_found_behind_a_failed_download(kind, words, earlier_failures, rebuilds):
    error = GitError(kind, f"{words}\n{BROKEN_OFF}")
    assert suggests_damage(error, earlier_failures) is rebuilds


@pytest.fixture
def slowly(home, tmp_path):
    """`with slowly(call) as result:` holds a local remote's next pack, after Git took its locks."""
    armed, held, hook = (tmp_path / name for name in ("armed", "held", "hook"))
    hook.write_text(
        f"#!/bin/sh\nif mv {armed} {held} 2>/dev/null; then\n"
        f'  while [ -e {held} ]; do sleep 0.01; done\nfi\nexec "$@"\n'
    )
    hook.chmod(0o755)
    (home / ".gitconfig").write_text(f"[uploadpack]\npackObjectsHook = {hook}\n")

    @contextmanager
    def slowly(call):
        armed.touch()
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(call)
            wait_until(held.exists)
            try:
                yield result
                assert not result.done()
            finally:
                held.unlink()

    return slowly


def visible_history(mirror, tip):
    return mirror.git(["rev-list", tip], WORK).stdout.decode().split()


@pytest.mark.parametrize("kind", ["blob", "ref", "first", "deepening"])
def test_a_slow_fetch_holds_up_nobody(start, remote, slowly, commands, kind):
    for number in range(4):
        remote.commit({"a.md": str(number)})
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    publish(site, "b.md", "1")
    mirror, endpoint = site.worker.publisher.lane.mirror, Remote(remote.url).endpoint
    known = remote.tip()
    for text in "12":
        remote.commit({"theirs.md": text})
    slow = {
        "blob": lambda: mirror.fetch_blobs(endpoint, {blob_id(b"3")}, set(), WORK),
        "ref": lambda: mirror.fetch(endpoint, [MAIN], WORK, known=[known]),
        "first": lambda: mirror.fetch(endpoint, [MAIN], WORK, depth=1),
        "deepening": lambda: mirror.fetch(endpoint, [MAIN], WORK, depth=6),
    }[kind]
    asked_at = remote.tip()
    with slowly(slow) as result:
        remote.commit({"theirs.md": "3"})
        site.write("b.md", "2")
        service.flush(timeout=20)  # loses a race, and fetches the same ref
        service.add_target(GitTarget("new", remote.url, "new")).write("c.md", "3")
        service.flush(timeout=20)
    assert result.result() == (None if kind == "blob" else {MAIN: asked_at})
    assert mirror.has([blob_id(b"3")]) or kind != "blob"
    everything = [commit.id for commit in reversed(remote.log("new"))]
    assert (
        visible_history(mirror, remote.tip("new")) == everything[: 9 if kind == "deepening" else 7]
    )
    assert commands.count("init") == 1
    assert not list(mirror.git_dir.glob("tmp_*"))


@pytest.fixture
def mirror(tmp_path):
    return Mirror(tmp_path / "state", "remote", None)


def test_a_fetch_with_a_depth_hides_no_history(mirror, remote):
    endpoint = Remote(remote.url).endpoint
    commits = [remote.commit({"a.md": str(number)}) for number in range(5)]
    for depth, visible in [(2, 2), (1, 2), (4, 4), (2, 4), (9, 5), (1, 5)]:
        assert mirror.fetch(endpoint, [MAIN], WORK, depth=depth) == {MAIN: commits[-1]}
        assert visible_history(mirror, commits[-1]) == commits[::-1][:visible]
    newest = remote.commit({"a.md": "5"})
    mirror.fetch(endpoint, [MAIN], WORK, depth=1)
    assert len(visible_history(mirror, newest)) == 6


def test_a_new_branch_does_not_download_its_parent_again(mirror, make_remote):
    remote = make_remote("whole", allow_filters=False)
    endpoint = Remote(remote.url).endpoint
    remote.commit({"big.txt": "".join(blob_id(b"%d" % n) for n in range(5000))})
    mirror.fetch(endpoint, ["HEAD"], WORK, depth=1)
    remote.commit({"a.md": "1"})
    mirror.fetch(endpoint, ["HEAD"], WORK, depth=1)
    small, large = sorted(it.stat().st_size for it in mirror.git_dir.glob("objects/pack/*.pack"))
    assert small < large / 10


def test_a_fetch_that_was_killed_leaves_no_gap(mirror, remote, tmp_path, monkeypatch):
    tip = [remote.commit({"a.md": text}) for text in "12"][-1]

    def die(repository):
        if any(repository.git_dir.glob("tmp_*")):
            shutil.copytree(tmp_path / "state", tmp_path / "killed", symlinks=True)

    monkeypatch.setattr(fetching, "merge_shallow", die)
    mirror.fetch(Remote(remote.url).endpoint, [MAIN], WORK, depth=1)
    restarted = Mirror(tmp_path / "killed", "remote", None)
    restarted.generations.sweep()
    assert visible_history(restarted, tip) == [tip]


@pytest.mark.parametrize("slow_user", ["reader", "round"])
def test_a_rebuild_waits_for_nobody(start, remote, slowly, slow_user):
    remote.commit({"a.md": "old"})
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    publish(site, "b.md", "1")
    remote.commit({"c.md": "0"}, branch="slow")
    other = service.add_target(GitTarget("other", remote.url, "slow"))
    mirror, endpoint = site.worker.publisher.lane.mirror, Remote(remote.url).endpoint
    old = mirror_of(service)
    slow = {
        "reader": lambda: mirror.fetch(endpoint, ["refs/heads/slow"], WORK, depth=1),
        "round": lambda: publish(other, "c.md", "1"),
    }[slow_user]
    with slowly(slow) as result:
        with mirror.in_use() as condemned:
            mirror.generations.discard(condemned.git_dir)
        site.write("b.md", "2")
        site.flush(timeout=20)
        assert old.is_dir()
    assert result.result()
    assert remote.files()["b.md"] == b"2"
    assert remote.files("slow")["c.md"] == (b"1" if slow_user == "round" else b"0")
    assert slow_user == "round" or mirror.has([remote.tip("slow")])
    assert not old.exists()


def test_a_mirror_that_is_a_plain_directory_is_kept(start, remote, commands):
    with start() as service:
        publish(service.add_target(GitTarget("site", remote.url)), "a.md", "1")
    (link,), directory = service.state_dir.glob("mirrors/*.git"), mirror_of(service)
    link.unlink()
    directory.rename(link)
    publish(start().add_target(GitTarget("site", remote.url)), "a.md", "2")
    assert commands.count("init") == commands.count("fetch") == 1


def test_fetches_of_one_ref_at_any_depth_leave_a_whole_history(mirror, remote):
    endpoint = Remote(remote.url).endpoint
    commits = [remote.commit({"a.md": str(number)}) for number in range(6)]

    def fetch(number):
        if number % 6 == 5:
            with committing:
                commits.extend(remote.commit({"a.md": f"{number} {n}"}) for n in range(2))
        tip = mirror.fetch(endpoint, [MAIN], WORK, depth=(1, 3, 1, 7)[number % 4])[MAIN]
        return visible_history(mirror, tip)

    committing = threading.Lock()
    with ThreadPoolExecutor(6) as pool:
        histories = list(pool.map(fetch, range(36)))
    for number, history in enumerate(histories):
        assert history == commits[commits.index(history[0]) :: -1][: len(history)]
        assert len(history) >= (1, 3, 1, 6)[number % 4]


def test_fetches_over_ssh_do_not_each_ask_for_its_settings(mirror, ssh_server, home, monkeypatch):
    remote = ssh_server.create()
    remote.commit({"a.md": "0"})
    monkeypatch.delenv("GIT_SSH_COMMAND")
    monkeypatch.setenv("GIT_TRACE", str(home / "trace"))
    git("config", "--global", "core.sshCommand", ssh_server.ssh_command, cwd=home)
    for _ in range(3):
        mirror.fetch(Remote(remote.url, ssh_key=ssh_server.key).endpoint, [MAIN], WORK, depth=1)
    assert (home / "trace").read_text().count("--get core.sshCommand") < 3
