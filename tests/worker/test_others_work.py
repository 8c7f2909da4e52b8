"""No write, replay or restored backup undoes somebody's work in silence."""

import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from branchworker import Delete, GitTarget, Write, blob_id
from branchworker.workers.publishing import publication
from fixtures.damage import damage
from fixtures.services import mirror_of
from fixtures.workloads import ADA

CRYPT = "*.secret filter=git-crypt\n"


def resolutions(outcome):
    return sorted((it.path, it.resolution) for it in outcome.conflicts)


@pytest.mark.parametrize(
    "write",
    [
        lambda site: site.resync({"db.secret": "plain"}, prune=True),
        lambda site: site.resync({"db.secret": "plain", ".gitattributes": ""}),
        lambda site: site.submit([Delete(".gitattributes"), Write("db.secret", "plain")]),
    ],
    ids=["pruned", "emptied", "deleted"],
)
@pytest.mark.parametrize("window", [0, 5])
def test_a_write_cannot_lift_its_own_filter(service, remote, publish, write, window):
    site = service.add_target(GitTarget("site", remote.url, window=window))
    remote.commit({".gitattributes": CRYPT})
    assert "filter 'git-crypt'" in publish(write(site)).reason
    assert "db.secret" not in remote.files()


def test_nor_when_a_refusal_divides_its_window(site, remote, publish):
    remote.commit({".gitattributes": CRYPT})
    remote.hook(
        "pre-receive",
        "read old new ref; git cat-file -e $new:big.bin || exit 0; echo big.bin too large; exit 1",
    )
    edits = [Delete(".gitattributes"), Write("big.bin", "x"), Write("a", "a")]
    publish(site.submit([*edits, *(Write(f"{n}.secret", "plain") for n in range(4))]))
    assert sorted(remote.files()) == ["a"]


@pytest.mark.parametrize("policy", ["merge", "refuse"])
@pytest.mark.parametrize("meanwhile", ["nothing", "an earlier write lands", "the mirror is lost"])
def test_a_waiting_resync_tells_of_what_it_undoes(
    service, remote, publish, monkeypatch, policy, meanwhile
):
    site = service.add_target(GitTarget("site", remote.url, on_conflict=policy, window=0))
    publish(site.resync({"app.yaml": "1", "old.yaml": "1"}))
    if meanwhile == "an earlier write lands":
        monkeypatch.setattr(publication, "_MOST_COMMITS_PER_PUSH", 1)
        site.write("old.yaml", "2")
    receipt = site.resync({"app.yaml": "1"}, prune=True)
    remote.commit({"app.yaml": "hotfix", "new.yaml": "1"})
    if meanwhile == "the mirror is lost":
        damage(mirror_of(service), "all removed")
    outcome = publish(receipt)
    if policy == "refuse":
        assert (outcome.status, remote.files()["app.yaml"]) == ("refused", b"hotfix")
        assert "new.yaml" in remote.files()
    else:
        assert resolutions(outcome) == [("app.yaml", "overwritten"), ("new.yaml", "overwritten")]


def test_a_write_that_waited_for_the_first_contact_tells_too(site, remote, publish, clock):
    stamp = "committer Bo <bo@example.com> 1000 +0000\ndata 0\n"
    files = "M 644 inline old\ndata 0\nM 644 inline new\ndata 0\n"
    remote.git("fast-import", "--quiet", stdin=f"commit refs/heads/main\n{stamp}{files}".encode())
    clock.set_date(datetime.fromtimestamp(time.time() - 100, UTC))
    receipt = site.submit([Write("old", "ours"), Write("new", "ours")])
    remote.commit({"new": "theirs"})
    clock.set_date(datetime.fromtimestamp(time.time() + 100, UTC))
    assert resolutions(publish(receipt)) == [("new", "overwritten")]


def test_a_read_counts_as_a_sight_of_the_branch(site, remote, publish):
    remote.commit({"a": "1"})
    site.read("a")
    site.suspend()
    receipt = site.resync({"a": "1"}, prune=True)
    remote.commit({"a": "hotfix"})
    site.resume()
    assert resolutions(publish(receipt)) == [("a", "overwritten")]


def test_bringing_back_a_deleted_file_is_reported(site, remote, publish):
    publish(site.submit([Write("a", "1"), Write("b", "1")]))
    remote.commit({"a": None})
    assert resolutions(publish(site.write("a", "2"))) == [("a", "overwritten")]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("copied", ["journal", "disk"])
@pytest.mark.parametrize("first_contact", [True, False])
@pytest.mark.parametrize("same_window", [True, False])
@pytest.mark.one_engine
def test_a_restored_backup_undoes_nothing(
    start, remote, tmp_path, copied, first_contact, same_window
):
    remote.commit({"README": "0"})
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    if not first_contact:
        site.write("app.yaml", "v0")
        service.flush()
    receipts = [
        site.write(*it, author=ADA)
        for it in [("app.yaml", "v1"), ("gone.yaml", "1"), ("kept", "1")]
    ]
    (backup := tmp_path / "backup").mkdir()
    with (
        service.context.journal._reading() as db,
        closing(sqlite3.connect(backup / "journal.sqlite3")) as copy,
    ):
        db.backup(copy)
    if not same_window:
        service.flush()
    site.submit([Write("app.yaml", "v2"), Delete("gone.yaml")], author=ADA)
    service.close()
    tip = remote.tip()
    shutil.rmtree(service.state_dir)
    shutil.copytree(backup, service.state_dir)
    if copied == "disk":  # a snapshot of a whole machine leaves no sign that it is one
        start(resume=False).context.journal._write(
            lambda db: db.execute("UPDATE branches SET restored_through = 0").rowcount
        ).result()
    service = start()
    service.flush()
    assert remote.tip() == tip
    outcomes = [service.receipt(it.id).outcome for it in receipts]
    assert [it.status for it in outcomes] == ["refused", "refused", "unchanged"]
    assert "restored backup" in outcomes[0].reason


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("same_window", [True, False])
@pytest.mark.one_engine
def test_a_backup_knows_what_a_folders_owner_committed(start, remote, tmp_path, home, same_window):
    (home / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.com\n")
    (folder := tmp_path / "notes").mkdir()
    service = start()
    site = service.add_target(GitTarget("site", remote.url, window="1h"))
    attached = site.attach(folder)
    (folder / "a.md").write_text("0")
    service.flush()
    receipt = site.write("app.yaml", "v1", author=attached.author)  # so they share a window
    (backup := tmp_path / "backup").mkdir()
    with (
        service.context.journal._reading() as db,
        closing(sqlite3.connect(backup / "journal.sqlite3")) as copy,
    ):
        db.backup(copy)
    if not same_window:
        (folder / "a.md").write_text("1")
        service.flush()
    site.write("app.yaml", "v2", author=attached.author)
    (folder / "a.md").write_text("2")
    service.flush()
    assert set(remote.git("log", "--format=%cn", "main").split()) == {"Owner"}
    service = start(state_dir=backup)
    service.flush()
    assert remote.files()["app.yaml"] == b"v2"
    assert service.receipt(receipt.id).outcome.status == "refused"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.one_engine
def test_a_backups_edits_that_never_went_out_are_published(start, remote, tmp_path):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    site.write("a", "1")
    service.flush()
    site.write("a", "2")
    service.close(flush=False)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.copy(service.state_dir / "journal.sqlite3", elsewhere)
    remote.commit({"theirs": "1"})
    start(state_dir=elsewhere).flush()
    assert remote.files() == {"a": b"2", "theirs": b"1"}


def test_another_service_on_other_files_is_no_restored_backup(start, remote, tmp_path):
    service = start()
    service.add_target(GitTarget("site", remote.url)).write("a", "1")
    other = start(state_dir=tmp_path / "other")
    other.add_target(GitTarget("site", remote.url)).write("b", "1")
    other.flush()
    start().flush()
    assert sorted(remote.files()) == ["a", "b"]


@pytest.mark.parametrize("same_change", [None, "2"])
def test_a_change_that_somebody_made_too_casts_no_doubt_on_other_files(
    start, remote, tmp_path, same_change
):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a.md").write_text("0")
    service = start()
    service.add_target(GitTarget("notes", remote.url, path="notes")).attach(folder)
    site = service.add_target(GitTarget("site", remote.url, path="site", window="1h"))
    site.write("both", "1")
    service.flush()
    site.submit([Write("both", "2") if same_change else Delete("both"), Write("own", "1")])
    service.close(flush=False)
    remote.commit({"site/both": same_change})
    (service := start()).flush()
    assert (remote.files()["site/own"], service.refused()) == (b"1", [])


def test_a_first_sync_of_an_older_copy_publishes_only_what_is_new(site, remote, service, tmp_path):
    remote.commit({"a.md": "old", "deleted.md": "1", "b.md": "old"})
    remote.commit({"a.md": "newer", "deleted.md": None})
    (folder := tmp_path / "copy").mkdir()
    for name, text in {"a.md": "old", "deleted.md": "1", "b.md": "edited", "c.md": "new"}.items():
        (folder / name).write_text(text)
    site.attach(folder)
    service.flush()
    assert remote.files() == {"a.md": b"newer", "b.md": b"edited", "c.md": b"new"}


def test_a_merge_in_the_same_push_hides_no_overwrite(site, remote, publish):
    publish(site.write("a", "1\n2\n3\n"))
    site.write("a", "1\n2\n3\n4\n", base=blob_id(b"1\n2\n3\n"), author=ADA)
    remote.commit({"a": "0\n1\n2\n3\n"})
    assert resolutions(publish(site.write("a", "blind"))) == [("a", "overwritten")]


def test_own_commits_on_the_parent_are_no_restored_backup(service, start, site, remote):
    service.add_target(GitTarget("draft", remote.url, "draft")).write("a", "draft")
    site.write("a", "main")
    site.flush()
    start().flush()
    assert remote.files("draft") == {"a": b"draft"}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.one_engine
def test_an_edit_of_a_backups_version_merges_with_the_newer_one(start, remote, tmp_path):
    service, old = start(), b"1\n2\n3\n"
    service.add_target(GitTarget("site", remote.url)).write("a", old)
    service.close(flush=False)
    shutil.copytree(service.state_dir, tmp_path / "backup")
    service = start()
    service.add_target(GitTarget("site", remote.url)).write("a", b"0\n" + old)
    service.flush()
    service = start(state_dir=tmp_path / "backup")
    site = service.add_target(GitTarget("site", remote.url))
    assert site.read("a") == b"0\n" + old
    site.write("a", old + b"4\n", base=blob_id(old))
    service.flush()
    assert remote.files() == {"a": b"0\n1\n2\n3\n4\n"}
