"""One clear line, a non-zero exit, no traceback and no state left behind."""

import os
import shlex
import sys

import pytest

from branchworker.cli import main
from fixtures import cli
from fixtures.programs import write_script

CASES = {
    "missing": "No such file",
    "'' ": "empty",
    "~no-such-user/x": "No such file",
    "loop": "symbolic links",
    "pipe": "neither a folder nor a file",
    "notes --remote ''": "remote",
    "notes --remote htp://127.0.0.1/x": "htp",
    "notes --remote typo.git": "not a Git repository",
    "notes --remote notes": "notes",
    "": "Missing argument 'FOLDER'. See `branchworker",
    "notes --windw 1": "--window",
    "notes --remote": "requires an argument",
    "notes http://ada:hunter2secret@127.0.0.1/x.git": "extra argument",
    "notes --branch 'a b'": "branch name",
    "notes --path ../up": "'..'",
    "notes --path .git": "Git's own",
    "notes --author nobody": "Name <email>",
    "notes --author-from group": "owner",
    "notes --window soon": "window",
    "notes --max-window=-1": "max_window",
    "notes --cooldown nan": "cooldown",
    "notes --poll 1x": "poll",
    "notes --message {nope}": "{nope}",
    "notes --message {": "template",
    "notes --on-conflict panic": "overwrite or refuse",
    "notes --exclude ''": "exclude",
    "notes --state-dir notes": "its own state directory",
    "notes --state-dir notes/a.md/state": "state directory",
    "notes --state-dir loop": "state directory",
}


@pytest.mark.parametrize(("arguments", "cause"), CASES.items())
def test_bad_arguments(notes, home, tmp_path, monkeypatch, capsys, arguments, cause):
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    for command in ("sync", "watch"):
        words = shlex.split(arguments)
        monkeypatch.setattr(sys, "argv", ["branchworker", command, *words])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        assert exit.value.code in (1, 2)
        assert (out, err.count("\n")) == ("", 1), err
        assert cause in err and "hunter2secret" not in err
    assert sorted(tmp_path.rglob("*")) == before
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("script", [None, "echo git version 2.30.1"])
def test_a_missing_or_old_git(notes, home, tmp_path, script):
    if script:
        write_script(tmp_path / "bin/git", script)
    done = cli.run("sync", notes, env={**os.environ, "PATH": str(tmp_path / "bin")})
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "needs Git 2.39" in line
    assert list(home.iterdir()) == []


def test_a_remote_that_cannot_name_its_branch(notes, http_server, http_remote):
    url = http_remote.url.replace("//", "//ada:hunter2secret@")
    for command, status in (("sync", 503), ("watch", 404), ("watch", 403)):
        http_server.fail(status)
        done = cli.run(command, notes, "--remote", url)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and "hunter2secret" not in line


def test_no_command_shows_the_help():
    done = cli.run()
    assert done.returncode == 2 and "\nCommands:\n" in done.stderr
