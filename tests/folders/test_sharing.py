"""A folder and a branch that others change too, or that refuses things."""

import shutil

from fixtures.git import BareRemote


def lines(first="one", middle="two", last="three"):
    return f"{first}\n.\n.\n{middle}\n.\n.\n{last}\n".encode()


def test_first_attachment_keeps_the_remotes_files_and_names_what_it_replaces(site):
    site.remote.commit({"README": "theirs", "a.md": "theirs", "same": "same"})
    site.write({"a.md": "ours", "same": "same"})
    site.start()
    assert site.remote.files() == {"README": b"theirs", "a.md": b"ours", "same": b"same"}
    (replaced,) = site.said
    assert "a.md" in replaced


def test_changes_by_others_survive_rescans_touches_and_restarts(site):
    site.write({"a.md": "a", "b.md": "b", "c.md": "c", "run": "r"})
    site.start()
    site.stop()
    site.remote.commit({"a.md": "theirs", "b.md": None, "run": "theirs"})
    site.write({"a.md": "a", "b.md": "b", "c.md": "ours", ".gitattributes": ""})
    (site.path / "run").chmod(0o755)
    site.start()
    site.start()
    expected = {"a.md": b"theirs", "c.md": b"ours", "run": b"theirs", ".gitattributes": b""}
    assert site.remote.files() == expected
    assert site.remote.modes()["run"] == "100755"


def test_a_change_by_another_is_merged_with_every_later_edit(site):
    site.write({"a.md": lines()})
    site.start()
    site.remote.commit({"a.md": lines(first="theirs")})
    for edit in ({"last": "ours"}, {"last": "ours", "middle": "too"}, {}):
        site.write({"a.md": lines(**edit)})
        site.start()
        assert site.remote.files() == {"a.md": lines(first="theirs", **edit)}


def test_a_folder_converges_once_refused_files_are_fixed_or_removed(site):
    site.remote.hook(
        "pre-receive",
        'read old new ref; if git grep -l SECRET "$new"; then echo "secret found"; exit 1; fi',
    )
    site.write({"old.md": "fine"})
    site.start()
    site.write({"old.md": "SECRET", "new.md": "SECRET 2", "ok.md": "ok"})
    assert site.flush() == {"old.md": b"fine", "ok.md": b"ok"}
    assert len(site.service.refused()) == 2
    site.start(watch=True)
    site.write({"old.md": "fixed"})
    (site.path / "new.md").unlink()
    assert site.flush() == {"old.md": b"fixed", "ok.md": b"ok"}
    assert site.service.refused() == []


def test_a_recreated_remote_gets_the_whole_folder_again(site):
    site.write({"a.md": "a", "b.md": "b"})
    site.start(watch=True)
    shutil.rmtree(site.remote.path)
    BareRemote(site.remote.path)
    site.write({"b.md": "edited"})
    site.wait_until_like_git()


def test_each_destination_has_its_own_baseline(site, make_remote):
    site.write({"a.md": "a", "b.md": "b"})
    site.start(path="one")
    (site.path / "b.md").unlink()
    site.start(path="two")
    assert set(site.remote.files()) == {"one/a.md", "one/b.md", "two/a.md"}
    site.start(path="one")
    assert set(site.remote.files()) == {"one/a.md", "two/a.md"}
    site.remote = make_remote("other")
    site.start(path="one")
    assert set(site.remote.files()) == {"one/a.md"}
