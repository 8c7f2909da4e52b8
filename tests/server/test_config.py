"""The configuration file, as `serve --check` reads it."""

import inspect
from dataclasses import fields
from pathlib import Path

import pytest

from branchworker import InvalidInput
from branchworker.cli.publish import watch
from branchworker.cli.service_run import check
from branchworker.cli.setting_flags import with_settings
from branchworker.server.config import TargetSettings, load, surroundings_of
from branchworker.settings import FolderKeywords, FolderOptions, TargetOptions

EXAMPLE = Path(__file__).parents[2] / "examples" / "service.toml"
ORIGIN = '[remotes.origin]\nurl = "http://127.0.0.1:1/site.git"\n'
SITE = f'{ORIGIN}[targets.site]\nremote = "origin"\n'
SECRET = "hunter22"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_example_is_valid(tmp_path, monkeypatch, capsys, encoding, newline):
    for name in ("ADMIN", "GIT", "DOCS", "PRICES", "DRAFTS"):
        monkeypatch.setenv(f"{name}_TOKEN", f"token-of-{name}")
    (file := tmp_path / "service.toml").write_text(EXAMPLE.read_text(), encoding, newline=newline)
    check(load(file))
    assert capsys.readouterr().out == f"{file} is valid: 3 targets on 2 branches\n"
    assert list(tmp_path.iterdir()) == [file]


def test_paths_start_at_the_file_and_no_secret_is_needed_to_find_them(tmp_path, home):
    (file := tmp_path / "service.toml").write_text(
        'token_env = "UNSET"\n[remotes.local]\nurl = "site.git"\n'
        '[remotes.ssh]\nurl = "git@127.0.0.1:site.git"\nssh_key = "~/key"\nsigning_key = "k/sign"\n'
        '[targets.site]\nremote = "local"\nfolder = "pages"\ntoken_file = "absent"\n'
    )
    state_dir, (local, ssh), folders = surroundings_of(file)
    assert state_dir == load(file).state_dir == tmp_path / "state"
    assert local.endpoint.url == str(tmp_path / "site.git")
    assert ssh.local_files == [home / "key", tmp_path / "k/sign"]
    assert folders == [tmp_path / "pages"]


def test_service_settings_take_units(tmp_path):
    (file := tmp_path / "service.toml").write_text('buffer_limit = "1MiB"\nretry_max = "2m"')
    options = load(file).service_options
    assert (options["buffer_limit"], options["retry_max"]) == (2**20, 120)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("listen = ", "is not valid TOML: Invalid value"),
        ("# \udce9", "is not UTF-8"),
        ('statedir = "x"', "statedir: unknown key; did you mean state_dir?"),
        ("[zebra]", "zebra: unknown key; use state_dir, listen"),
        ('state_dir = ""', "state_dir: is empty"),
        ("listen = 8417", "listen: must be text"),
        ('listen = "localhost:70000"', "listen: write the address as HOST:PORT"),
        ('push_cooldown = "5 parsecs"', "push_cooldown: duration '5 parsecs' is not a duration"),
        ("push_cooldown = nan", "push_cooldown: duration nan is not"),
        ("retry_max = 0", "retry_max: must be greater than 0"),
        ("buffer_limit = true", "buffer_limit: must be a number of bytes"),
        ('committer = "me"', "committer: author 'me' is not of the form"),
        (f'token = "{SECRET}"', "token: a secret cannot be written here"),
        (f'token_env = "{SECRET}"', "token_env: the environment variable that it names is empty"),
        ('token_env = "UNSET"', "token_env: the environment variable UNSET is empty or not set"),
        ('token_file = "absent"', "token_file: cannot read"),
        ('token_file = "service.toml"', "must hold one token"),
        ('token_env = "A"\ntoken_file = "a"', "give token_env or token_file, not both"),
        ("[[targets]]", "targets: must be a table"),
        ("[remotes.origin]", "remotes.origin.url: is missing"),
        ('[remotes.origin]\nurl = "absent.git"', "is not a Git repository"),
        (f'[remotes.origin]\nurl = "ssh://me:{SECRET}@127.0.0.1/a"', "remotes.origin: an ssh URL"),
        (ORIGIN + 'token_env = "UNSET"', "remotes.origin: token_env: the environment variable"),
        (ORIGIN + 'token_file = "absent"', "remotes.origin: there is no file"),
        (ORIGIN + '[targets.site]\nremot = "origin"', "targets.site.remot: unknown key; did you"),
        (
            ORIGIN + '[targets.a]\nremote = "orign"',
            "remote: no remote is named 'orign'; use origin",
        ),
        (ORIGIN + '[targets."a b"]\nremote = "origin"', "targets.a b: target name 'a b' must be"),
        (SITE + 'branch = "a..b"', "targets.site.branch: 'a..b' is not a valid branch name"),
        (SITE + 'path = "../up"', "targets.site.path: path '../up' has"),
        (SITE + 'on_conflict = "ours"', "targets.site.on_conflict: must be 'merge', 'keep_both'"),
        (SITE + 'message = "{nope}"', "targets.site.message: message template"),
        (SITE + 'exclude = ["a"]', "targets.site: exclude applies to a folder"),
        (SITE + 'folder = "absent"', "targets.site: folder: cannot watch"),
        (SITE.replace("//", f"//me:{SECRET}@") + 'folder = "."', "would publish the secret in"),
        (SITE + '[targets.b]\nremote = "origin"\npath = "b"', "targets.b: target b (path 'b/') ov"),
    ],
    ids=lambda value: ascii(value[-28:]),
)
def test_an_error_names_the_file_and_the_key(tmp_path, text, message):
    (file := tmp_path / "service.toml").write_text(text, errors="surrogateescape")
    with pytest.raises(InvalidInput) as raised:
        check(load(file))
    assert str(raised.value).startswith(f"{file}: ")
    assert message in str(raised.value)
    assert SECRET not in str(raised.value) and "\n" not in str(raised.value)


def test_each_option_is_the_same_in_python_toml_and_the_command_line():
    flags = inspect.signature(with_settings(watch)).parameters
    for option in (*fields(TargetOptions), *fields(FolderOptions)):
        assert TargetSettings.model_fields[option.name].default in (option.default, [])
        assert option.name in (*flags, "parent_branch")
    assert FolderKeywords.__annotations__ == FolderOptions.__annotations__
