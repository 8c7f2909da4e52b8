"""Input, output, budgets and clean-up, with the real Git running scripts as subcommands."""

import hashlib
import itertools
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from branchworker.admission import (
    AdmissionCancelled,
    Budget,
    Failure,
    GitError,
    WorkClass,
    run_git,
)
from branchworker.admission.stderr import StderrLog
from branchworker.events.errors import InvalidInput
from fixtures.programs import wait_until

run = partial(run_git, work=WorkClass.INTERACTIVE)


def read_pid(file: Path) -> int:
    return int(wait_until(lambda: file.exists() and file.read_text()))


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.usefixtures("either_system")
def test_large_input_and_output_flow_together(subcommand):
    chunks = [b"", b"small", os.urandom(3 << 20), *[b"x" * 999] * 500]
    assert run(subcommand("cat"), stdin=iter(chunks)).stdout == b"".join(chunks)


@pytest.mark.parametrize("content", [b"", b"hello"])
def test_bytes_reach_git(content):
    expected = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    assert run(["hash-object", "--stdin"], stdin=content).stdout.decode().strip() == expected


def test_endless_input_is_read_only_as_far_as_git_takes_it(subcommand):
    taken = itertools.count()
    chunks = (b"x" * 1024 for _ in taken)
    assert run(subcommand("head -c 3"), stdin=chunks).stdout == b"xxx"
    assert next(taken) < 4096


def test_an_error_in_the_input_ends_git_before_it_sees_the_end(subcommand, tmp_path):
    def chunks():
        yield b"x" * (1 << 20)
        raise LookupError("the journal is gone")

    with pytest.raises(LookupError, match="journal"):
        run(subcommand("cat > /dev/null; touch complete"), stdin=chunks())
    assert not (tmp_path / "complete").exists()


def test_a_failure_raises_unless_told_not_to(subcommand):
    failing = subcommand("echo out; echo 'fatal: no good' >&2; exit 3")
    with pytest.raises(GitError, match="no good"):
        run(failing)
    result = run(failing, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (3, b"out\n", "fatal: no good")


def test_the_progress_of_large_files_is_left_out_of_stderr():
    log = StderrLog()
    log.feed(b"download 1/1 65536/786432 song.mp3\nfatal: gone\n")
    assert log.finish().strip() == "fatal: gone"


def test_stderr_keeps_both_ends_without_progress_or_controls(subcommand):
    script = r"""exec >&2
    printf 'Writing objects:  50%% (1/2)\rremote: Counting objects: 7, done.\n\033[31mfirst\n'
    seq 5000; head -c 300000 /dev/zero | tr '\0' x; printf '\nlast'"""
    stderr = run(subcommand(script)).stderr
    assert stderr.startswith("first\n1\n")
    assert stderr.endswith("x\nlast")
    assert len(stderr) < 3000


@pytest.mark.usefixtures("either_system")
def test_silence_times_out_even_unchecked(subcommand):
    with pytest.raises(GitError, match=r"no progress for 0\.1 s") as caught:
        run(subcommand("sleep 60"), budget=Budget(idle=0.1), check=False)
    assert caught.value.kind is Failure.TIMEOUT


def test_progress_extends_the_idle_limit_but_not_the_total(subcommand):
    chatter = subcommand("while :; do echo . >&2; sleep 0.02; done")
    with pytest.raises(GitError, match=r"not finished after 1\.2 s"):
        run(chatter, budget=Budget(idle=0.8, total=1.2))


@pytest.mark.parametrize("limits", [{"idle": 0}, {"total": -1}, {"total": float("nan")}])
def test_a_budget_must_be_positive(limits):
    with pytest.raises(InvalidInput):
        Budget(**limits)


def test_cancelling_lets_git_remove_its_lock(source, pool, cancel):
    lock = source.path / "index.lock"
    taken = itertools.count()
    endless = (b"0 " + b"0" * 40 + b"\tgone\n" for _ in taken)
    update = ["update-index", "--index-info"]
    call = pool.submit(run, update, cwd=source.path, stdin=endless, cancel=cancel)
    wait_until(lambda: next(taken) > 50_000)  # Git reads only once it is ready for the signal
    assert lock.exists()
    cancel.cancel()
    assert isinstance(call.exception(), AdmissionCancelled)
    assert not lock.exists()


def test_a_helper_that_ignores_sigterm_is_killed(subcommand, pool, cancel, tmp_path):
    stubborn = subcommand("trap '' TERM; sleep 60 & echo $! > pid; wait")
    call = pool.submit(run, stubborn, cancel=cancel)
    helper = read_pid(tmp_path / "pid")
    cancel.cancel()
    assert isinstance(call.exception(timeout=20), AdmissionCancelled)
    wait_until(lambda: not is_running(helper))


@pytest.mark.usefixtures("either_system")
def test_a_grandchild_that_holds_the_pipes_is_ended(subcommand, tmp_path):
    result = run(subcommand("sleep 60 & echo $! > pid; echo done"), budget=Budget(total=20))
    assert result.stdout == b"done\n"
    wait_until(lambda: not is_running(read_pid(tmp_path / "pid")))


def test_a_daemon_survives_a_success_but_not_a_failure(subcommand, tmp_path):
    daemon = "sleep 60 > /dev/null 2>&1 & echo $! > pid"
    run(subcommand(daemon))
    survivor = psutil.Process(read_pid(tmp_path / "pid"))
    with pytest.raises(psutil.TimeoutExpired):
        survivor.wait(timeout=0.1)
    assert is_running(survivor.pid)
    survivor.kill()
    run(subcommand(f"{daemon}; exit 1"), check=False)
    wait_until(lambda: not is_running(read_pid(tmp_path / "pid")))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
def test_a_program_that_inherits_orphans_is_left_no_zombie(subcommand, tmp_path):
    subcommand(
        """case $1 in
        hang) sleep 60 & sleep 60 & wait;;
        daemon) sleep 60 > /dev/null 2>&1 & echo $!;;
        esac"""
    )
    code = """
import ctypes, os, psutil
from branchworker.admission import *
PR_SET_CHILD_SUBREAPER = 36
assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
work = WorkClass.LIFECYCLE
try:
    run_git(["scripted", "hang"], work=work, budget=Budget(total=0.3))
except GitError:
    print(psutil.Process().children())
daemon = int(run_git(["scripted", "daemon"], work=work).stdout)
os.kill(daemon, 9)
os.waitid(os.P_PID, daemon, os.WEXITED | os.WNOWAIT)
run_git(["version"], work=work)
print(psutil.Process().children())
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"[]", b"[]"]


def test_a_command_on_a_daemon_thread_ends_with_the_program(subcommand, tmp_path):
    subcommand("echo $$ > pid; exec sleep 60")
    code = """
import sys, threading
from branchworker.admission import *
threading.Thread(target=lambda: run_git(["scripted"], work="background"), daemon=True).start()
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE):
        helper = read_pid(tmp_path / "pid")
    wait_until(lambda: not is_running(helper))


def test_a_failure_to_start_is_a_git_error(tmp_path):
    with pytest.raises(GitError, match=r"cannot start git.*Install Git"):
        run(["version"], env={"PATH": str(tmp_path)})
    with pytest.raises(GitError, match=r"cannot enter .*missing"):
        run(["version"], cwd=tmp_path / "missing")


def test_no_path_leaks_a_descriptor(subcommand, tmp_path):
    def open_pipes():
        links = [os.path.realpath(entry) for entry in Path("/dev/fd").iterdir()]
        return sum("pipe:" in link or "pidfd" in link for link in links)

    before = open_pipes()
    run(["hash-object", "--stdin"], stdin=b"x")
    for doomed in ({"cwd": tmp_path / "missing"}, {"budget": Budget(total=0.02)}):
        with pytest.raises(GitError):
            run(subcommand("sleep 60"), stdin=b"x", **doomed)
    assert open_pipes() <= before


def test_a_hooks_repository_is_not_inherited_but_can_be_given(source, remote, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(remote.path))
    where = partial(run, ["rev-parse", "--absolute-git-dir"], cwd=source.path)
    assert where().stdout.strip() == bytes(source.path)
    assert where(env={"GIT_DIR": str(remote.path)}).stdout.strip() == bytes(remote.path)


def test_config_joins_the_inherited_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", "from.user")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "1")
    listed = run(["config", "--list"], cwd=tmp_path, config={"from.caller": "2"}).stdout.split()
    assert {b"from.user=1", b"from.caller=2", b"gc.auto=0", b"maintenance.auto=false"} <= {*listed}
