"""Outages, polling, and upstreams that are rewound, deleted or exchanged."""

import re
import subprocess
import time

import pytest

from branchworker import NotPublished, Service
from branchworker.admission import WorkClass
from branchworker.clones.clone import Clone
from branchworker.workers.publishing.repack import MOST_PACKS
from fixtures.clones import LINES, changed
from fixtures.programs import wait_until


def test_windows_are_committed_offline_with_no_request_before_the_retry(
    http_user, http_remote, http_server
):
    http_user.start(window=0)
    http_server.fail(503)
    with pytest.raises(NotPublished):
        http_user.sync()
    requests = len(http_server.requests)
    for number in range(MOST_PACKS + 2):
        http_user.write("a.md", changed(1, mark=str(number)))
        http_user.scan()
        http_user.advance(0)
    assert len(http_user.subjects()) == MOST_PACKS + 3 and http_user.status() == ""
    assert len(http_server.requests) == requests
    assert len(list(http_user.folder.glob(".git/objects/pack/*.pack"))) < MOST_PACKS
    http_server.heal()
    http_user.advance(2)
    http_user.assert_level(http_remote)


def test_windows_are_committed_while_a_push_hangs_and_shutdown_gives_up(
    http_user, http_remote, http_server
):
    service = Service(http_user.state_dir, shutdown_timeout=0.3)
    try:
        folder = service.add_clone(http_user.folder, watch=False, window=0).folder
        http_server.stall()
        for name in ("one", "two"):
            http_user.write(name, name)
            folder.scan()
            http_server.wait_for_stalled()
        wait_until(lambda: len(http_user.subjects()) == 3)
    finally:
        assert service.close() == 2
    http_server.heal()
    http_user.sync()
    assert [it.subject for it in http_remote.log()] == ["Start", "Add one", "Add two"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_lost_reply_publishes_once_and_says_so(http_user, http_remote, http_server, restart):
    http_server.drop_reply(times=1)
    http_user.write("a.md", changed(1))
    with pytest.raises(NotPublished):
        http_user.sync()
    if restart:
        http_user.stop()
    http_remote.commit({"a.md": changed(1, mark="theirs")})
    http_user.sync()
    assert len(http_user.said("Pushed 1 commit")) == 1
    assert len(http_remote.log()) == 3 and list(http_user.files()) == ["a.md"]
    http_user.assert_level(http_remote)


def test_polls_are_background_fetches_with_nothing_in_between(user, remote, monkeypatch):
    user.start(watch=True, poll=60)
    user.sync()
    user.scan()  # once this returns, the watcher has finished starting
    user.advance(1)
    run, commands = Clone.git, []

    def noted(clone, args, work, **options):
        commands.append((args[0], work))
        return run(clone, args, work, **options)

    monkeypatch.setattr(Clone, "git", noted)
    user.advance(58)
    time.sleep(1.1)  # the folder's heartbeat runs on real time
    assert commands == []
    user.advance(1)
    assert commands == [("fetch", WorkClass.BACKGROUND)]
    remote.commit({"a.md": changed(1)})
    user.advance(60)
    assert user.read("a.md") == changed(1)


def test_without_polling_changes_come_down_when_a_push_finds_them(user, remote):
    user.start(watch=True, poll=0)
    user.sync()
    user.scan()  # once this returns, the watcher has finished starting
    user.advance(1)
    remote.commit({"a.md": changed(1)})
    user.advance(300)
    assert user.read("a.md") == LINES
    user.write("new.md", "n")
    user.scan()
    user.advance(5)
    assert user.read("a.md") == changed(1)
    user.assert_level(remote)


def test_failing_polls_show_as_stalled_until_one_succeeds(http_user, http_server):
    http_user.start(watch=True, poll=60)
    http_server.fail(503)
    http_user.advance(70)
    (status,) = http_user.running.status()
    assert 0 < status.failures < 5 and not status.stalled
    http_user.advance(30)
    assert http_user.running.status()[0].stalled
    http_server.heal()
    http_user.advance(400)
    wait_until(lambda: not http_user.running.status()[0].stalled)


@pytest.mark.parametrize("fetched_by_user", [False, True])
def test_after_a_rewind_only_unpublished_commits_are_replayed(user, remote, fetched_by_user):
    user.write("leak", "l")
    user.sync()
    remote.rewind()
    if fetched_by_user:
        user.git("fetch")
    old_tip = user.commit({"new.md": "n"}, "Mine")
    user.sync()
    assert [it.subject for it in remote.log()] == ["Start", "Mine"] and "leak" not in user.files()
    backup = user.git("for-each-ref", "--format=%(refname)", "refs/branchworker/backup")
    assert user.said(backup) and user.git("rev-parse", backup) == old_tip
    user.assert_level(remote)


def test_a_push_by_hand_that_overtakes_our_fetch_is_no_rewind(user, remote, monkeypatch):
    user.sync()
    run, before = Clone.git, remote.tip()

    def overtaken(clone, args, *rest, **options):
        result = run(clone, args, *rest, **options)
        if args[0] == "fetch":
            monkeypatch.setattr(Clone, "git", run)
            user.commit({"mine.md": "m"}, "Mine")
            user.git("push")
            user.git("update-ref", "refs/remotes/origin/main", before)  # as a slow fetch ends
        return result

    monkeypatch.setattr(Clone, "git", overtaken)
    user.pull()
    assert user.read("mine.md") == "m" and not user.said("rewound")
    user.assert_level(remote)


def test_a_rewind_that_is_taken_back_undoes_nothing(user, remote):
    user.write("a.md", changed(1))
    user.sync()
    published = remote.tip()
    remote.rewind()
    user.sync()
    remote.git("update-ref", "refs/heads/main", published)
    user.write("a.md", changed(20))
    user.sync()
    assert user.read("a.md") == changed(1, 20)


def test_a_merged_side_branch_does_not_bring_rewound_commits_back(user, remote):
    dropped = user.commit({"leak": "l"}, "Leak")
    user.sync()
    user.git("switch", "-c", "side")
    user.commit({"side": "s"}, "Side")
    user.git("switch", "main")
    user.git("merge", "--no-ff", "-m", "Merge", "side")
    remote.rewind()
    user.sync()
    assert dropped not in {it.id for it in remote.log()} and "side" in remote.files()


def test_a_deleted_branch_comes_back_only_when_the_user_pushes_it(user, remote):
    remote.commit({"x": "x"}, branch="other")
    user.sync()
    remote.delete_branch()
    user.write("new.md", "n")
    with pytest.raises(NotPublished, match=r"was deleted.*`git push origin HEAD:main`"):
        user.sync()
    assert remote.branches() == ["other"] and user.status() == ""
    user.git("push", "origin", "HEAD:main")
    user.sync()
    user.assert_level(remote)


def test_an_emptied_remote_gets_the_branch_again(user, remote):
    user.sync()
    remote.delete_branch()
    user.sync()
    user.assert_level(remote)


@pytest.mark.parametrize("restart", [False, True])
def test_another_remote_that_lacks_our_commits_is_no_rewind(user, make_remote, restart):
    user.sync()
    if restart:
        user.stop()
    (new := make_remote("new")).commit({"README": "r"})
    user.git("remote", "set-url", "origin", new.url)
    user.sync()
    assert set(new.files()) == set(user.files()) == {"README", "a.md", "docs/b.md"}
    assert user.running.status()[0].remote == new.url


@pytest.mark.parametrize("case", ["unrelated URL", "lagging URL", "rewound", "two push URLs"])
def test_a_first_sync_does_not_guess_between_a_rewind_and_a_new_url(
    user, remote, make_remote, case
):
    other, keeps = make_remote("other"), case.endswith("URL")
    if case == "unrelated URL":
        other.commit({"README": "r"})
    else:
        user.git("push", other.url, "main")
    user.commit({"pushed.md": "p"}, "Pushed")
    user.git("push")
    if keeps:
        user.git("remote", "set-url", "origin", (remote := other).url)
    else:
        remote.rewind()
    for each in (remote, other) if case == "two push URLs" else ():
        user.git("remote", "set-url", "--add", "--push", "origin", each.url)
    user.write("new.md", "n")
    tip = remote.tip()
    for _ in range(2):
        user.start()
        with pytest.raises(NotPublished, match="new URL or was rewound") as stopped:
            user.sync()
    assert remote.tip() == tip and {"a.md", "pushed.md"} <= user.files().keys()
    publish, drop = re.findall("`(.*?)`", str(stopped.value))[:2]
    subprocess.run(publish if keeps else drop, shell=True, cwd=user.folder, check=True)
    user.sync()
    assert "new.md" in remote.files() and ("pushed.md" in remote.files()) == keeps
    user.assert_level(remote)


def test_what_only_the_former_url_had_is_published_when_it_comes_back(user, make_remote):
    user.git("push", (new := make_remote("new")).url, "main")
    aside = user.commit({"mine.md": "m"}, "Mine")
    user.sync()
    user.git("reset", "--hard", "HEAD~")
    user.git("remote", "set-url", "origin", new.url)
    user.sync()
    user.git("merge", aside)
    user.start()
    user.sync()
    assert "mine.md" in new.files() and not user.said("rewound")


def test_a_backlog_over_the_budget_does_not_jam_the_clone(user, remote):
    user.start(budget=100)
    for name in ("one", "two"):
        user.write(name, name * 100)
        user.target.folder.request_scan(WorkClass.INTERACTIVE).result(20)
    user.sync()
    user.assert_level(remote)
