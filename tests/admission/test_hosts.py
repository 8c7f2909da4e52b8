"""Host programs that take their children's exit statuses, or fork while Git runs."""

import os
import re
import subprocess
import sys
from textwrap import dedent

import pytest

PROLOGUE = """
import os, signal, sys, threading, time
from functools import partial
from branchworker.admission import *
from branchworker.admission import process
run = partial(run_git, work="interactive")
taken = []

def take_statuses_first():
    '''The host wins every race for a status.'''
    pump = process._GitProcess._pump
    def late(self, timeout):
        if not self._popen.stdin or self._popen.stdin.closed:
            try:
                taken.append(os.waitpid(self._popen.pid, 0)[1])
            except ChildProcessError:
                pass
        pump(self, timeout)
    process._GitProcess._pump = late

def in_background(*args, **options):
    results = []
    thread = threading.Thread(target=lambda: results.append(run(*args, **options)), daemon=True)
    thread.start()
    return lambda: thread.join(20) or results[0]

def wait_for(file):
    while not os.path.exists(file):
        time.sleep(0.005)

def fork_lasting_child():
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.close(writer)
        os.read(reader, 1)
        os._exit(0)
"""
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2] * (sys.platform == "linux")))
HOSTS = {
    "reaps": "signal.signal(signal.SIGCHLD, lambda *_: None); take_statuses_first()",
    "forks": "os.fork() or os._exit(0); take_statuses_first()",
    "ignores": "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
}


@pytest.fixture
def host(tmp_path):
    def run(*scripts, args=()):
        command = [sys.executable, "-c", "\n".join([PROLOGUE, *map(dedent, scripts)]), *args]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr

    return run


@pytest.mark.parametrize("habit", HOSTS)
def test_every_status_and_byte_gets_through(host, subcommand, habit):
    subcommand('cat; printf %s "$2"; echo said >&2; exit $1')
    script = """
        for code in 0, 1, 3, 4, 128:
            result = run(["scripted", str(code), "$x 'y"], stdin=b"\\0in", check=False)
            assert result == GitResult(code, b"\\0in$x 'y", "said"), result
        assert not any(taken)  # older releases of gunicorn halt over any child's 3 or 4
        try:
            run(["version"], env={"PATH": "/nowhere"}, check=False)
        except GitError as error:
            sys.exit("Install Git" not in str(error))
        sys.exit(1)
    """
    host(HOSTS[habit], script)


@pytest.mark.parametrize("habit", HOSTS)
def test_a_refused_push_is_no_success(host, remote, habit):
    remote.hook("pre-receive", "test -e ../open || { touch ../open; exit 1; }")
    script = """
        from branchworker import GitTarget, NotPublished, Service
        with Service("state", push_cooldown=0) as service:
            receipt = service.add_target(GitTarget("site", sys.argv[1])).write("a.md", "a")
            for _ in range(2):
                try:
                    service.flush()
                except NotPublished:
                    pass
            assert receipt.wait(0).status == "committed"
    """
    host(HOSTS[habit], script, args=[remote.url])
    assert remote.files() == {"a.md": b"a"} and len(remote.log()) == 1


def test_a_host_that_waits_without_a_handler_costs_one_failure(host):
    host("""
        from branchworker import system
        system.LINUX = False
        take_statuses_first()
        try:
            sys.exit(f"taken for {run(['no-such-command'], check=False)}")
        except GitError as error:
            assert "took Git's exit status" in str(error)
        assert run(["no-such-command"], check=False).returncode == 1
    """)


@pytest.mark.skipif(KERNEL < (6, 15), reason="needs a Linux that keeps exit statuses")
def test_or_none_where_the_system_keeps_the_status(host):
    host("take_statuses_first(); assert run(['no-such-command'], check=False).returncode == 1")


def test_a_timeout_ends_git_behind_the_shell(host, subcommand, tmp_path):
    subcommand("trap 'touch ended; exit' TERM; touch started; sleep 60 & wait")
    script = """
        try:
            run(["scripted"], budget=Budget(total=1))
        except GitError as error:
            assert error.kind is Failure.TIMEOUT
    """
    host(HOSTS["ignores"], script)
    assert (tmp_path / "ended").exists() or not (tmp_path / "started").exists()


def test_a_child_does_not_keep_gits_input_open(host, subcommand):
    subcommand("touch started; cat")
    host("""
        forked = threading.Event()
        def chunks():
            forked.wait()
            yield b"all"
        result = in_background(["scripted"], stdin=chunks())
        wait_for("started")
        fork_lasting_child()
        forked.set()
        assert result().stdout == b"all"
    """)


def test_a_fork_waits_for_a_command_that_is_being_started(host):
    host("""
        import subprocess
        starting, forked, start = threading.Event(), threading.Event(), subprocess._fork_exec
        def slow_start(*args):
            starting.set()
            forked.wait(0.3)
            return start(*args)
        subprocess._fork_exec = slow_start
        result = in_background(["version"])
        starting.wait()
        fork_lasting_child()
        forked.set()
        assert result().returncode == 0
    """)


def test_a_child_that_cancels_and_exits_leaves_the_parents_work_alone(host, subcommand):
    subcommand('test "$1" || { touch started; until test -e go; do sleep 0.01; done; }')
    host("""
        import pykka
        from branchworker.system.scratch import ScratchDirectory
        cancel, scratch = Cancellation(), ScratchDirectory("tmp_", ".")
        result = in_background(["scripted"], cancel=cancel)
        wait_for("started")
        held, forked = threading.Event(), threading.Event()
        def hold_locks():
            with cancel._lock, pykka.ActorRegistry._actor_refs_lock:
                held.set()
                forked.wait()
        threading.Thread(target=hold_locks).start()
        held.wait()
        if (child := os.fork()) == 0:
            signal.alarm(20)
            run(["scripted", "now"], cancel=cancel)
            pykka.ThreadingActor.start().stop()
            cancel.cancel()
            sys.exit(snapshot().peak_in_flight != 1)
        forked.set()
        assert os.waitpid(child, 0)[1] == 0 and os.path.isdir(scratch.name)
        open("go", "w").close()
        assert result().returncode == 0
    """)


def test_a_child_has_ssh_connections_of_its_own(host, ssh_server):
    script = """
        import glob, tempfile
        cancel = Cancellation()
        connections = SshConnections(cancel)
        endpoint = Endpoint.parse(sys.argv[1], ssh_key=sys.argv[2])
        with tempfile.TemporaryDirectory(dir="/tmp") as tempfile.tempdir:
            sockets = f"{tempfile.tempdir}/*/*"
            def masters():
                run(["ls-remote", endpoint.url], endpoint=endpoint, cancel=cancel)
                return {(it, os.stat(it).st_ctime_ns) for it in glob.glob(sockets)}
            try:
                parents = masters()
                if (child := os.fork()) == 0:
                    both = masters()
                    connections.close()
                    os._exit(len(both - parents) != 1)
                assert os.waitpid(child, 0)[1] == 0 and len(parents) == 1 and masters() == parents
            finally:
                connections.close()
    """
    host(script, args=[ssh_server.create("site").url, ssh_server.key])
