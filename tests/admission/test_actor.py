"""The shared actor, with real threads and processes."""

import os
import subprocess
import sys
import threading

import pytest

from branchworker.admission import (
    AdmissionCancelled,
    Budget,
    Cancellation,
    Endpoint,
    GitError,
    WorkClass,
    capacity,
    fan_out,
    run_git,
    snapshot,
)
from fixtures.programs import wait_until, write_script

INTERACTIVE, LIFECYCLE, BACKGROUND = WorkClass


def program(code: str, **variables: str) -> str:
    """What a fresh interpreter prints: the cap and Git's version are read once per process."""
    source = f"from branchworker.admission import *\n{code}"
    environment = {**os.environ, **variables}
    done = subprocess.run(
        [sys.executable, "-c", source], env=environment, capture_output=True, text=True, timeout=60
    )
    return (done.stdout + done.stderr).strip()


@pytest.fixture
def fill_every_slot(pool, cancel, subcommand):
    def fill(extra: int = 0) -> list:
        hang = subcommand("echo >> started; exec sleep 60")
        calls = [
            pool.submit(run_git, hang, work=INTERACTIVE, cancel=cancel)
            for _ in range(capacity() + extra)
        ]
        wait_until(lambda: (snapshot().in_flight, snapshot().waiters) == (capacity(), extra))
        return calls

    return fill


def test_only_the_cap_runs_and_one_cancellation_ends_all(fill_every_slot, cancel, tmp_path):
    calls = fill_every_slot(extra=8)
    started = tmp_path / "started"
    wait_until(lambda: started.exists() and len(started.read_text()) >= 12)
    cancel.cancel()
    assert all(isinstance(call.exception(), AdmissionCancelled) for call in calls)
    assert len(started.read_text()) == snapshot().peak_in_flight == 12


def test_a_cancelled_waiter_starts_nothing_and_is_no_git_failure(fill_every_slot, pool, tmp_path):
    fill_every_slot()
    own = Cancellation()
    call = pool.submit(run_git, ["init", str(tmp_path / "new")], work=LIFECYCLE, cancel=own)
    wait_until(lambda: snapshot().classes["lifecycle"].waiters == 1)
    own.cancel()
    assert isinstance(call.exception(), AdmissionCancelled)
    assert not isinstance(call.exception(), GitError)
    assert (snapshot().in_flight, snapshot().waiters) == (12, 0)
    assert not (tmp_path / "new").exists()


def test_a_call_that_is_already_cancelled_starts_nothing(cancel):
    cancel.cancel()
    with pytest.raises(AdmissionCancelled, match="before it started"):
        run_git(["version"], work=INTERACTIVE, cancel=cancel)


def test_the_budget_starts_at_admission(fill_every_slot, pool, cancel):
    fill_every_slot()
    poll = pool.submit(run_git, ["version"], work=BACKGROUND, budget=Budget(idle=1, total=1))
    with pytest.raises(TimeoutError):
        poll.result(timeout=1.2)
    cancel.cancel()
    assert poll.result().returncode == 0


def test_one_host_gets_every_slot_and_its_classes_take_turns(
    http_server, http_remote, pool, cancel
):
    endpoint = Endpoint.parse(http_remote.url)

    def list_refs(work, cancel):
        pool.submit(
            run_git, ["ls-remote", endpoint.url], work=work, endpoint=endpoint, cancel=cancel
        )

    http_server.stall()
    running = [Cancellation() for _ in range(12)]
    for own in running:
        list_refs(BACKGROUND, own)
    try:
        http_server.wait_for_stalled(12)
        for work in [BACKGROUND] * 20 + [INTERACTIVE] * 20 + [LIFECYCLE]:
            list_refs(work, cancel)
        wait_until(lambda: snapshot().waiters == 41)
        for own in running[:3]:
            own.cancel()
        wait_until(lambda: snapshot().waiters == 38)
        assert [it.in_flight for it in snapshot().classes.values()] == [1, 1, 10]
    finally:
        for own in running:
            own.cancel()


def test_every_call_names_its_class():
    with pytest.raises(TypeError, match="work"):
        run_git(["version"])


def test_fan_out_keeps_the_order_and_each_error():
    def invert(number):
        return 1 / number

    first, error, last = fan_out(invert, [1, 0, 4])
    assert (first, type(error), last) == (1, ZeroDivisionError, 0.25)
    assert fan_out(invert, []) == []


def test_fan_out_uses_as_many_threads_as_there_are_slots():
    together = threading.Barrier(capacity(), timeout=20)

    running = set()

    def meet(number):
        running.add(number)
        together.wait()
        at_once = len(running)
        together.wait()
        running.remove(number)
        return at_once

    assert set(fan_out(meet, range(3 * capacity()))) == {capacity()}


def test_the_cap_comes_from_the_environment():
    assert program("print(capacity())", BRANCHWORKER_GIT_MAX_CONCURRENT="3") == "3"


@pytest.mark.parametrize("value", ["0", "many"])
def test_a_bad_cap_is_named(value):
    output = program("capacity()", BRANCHWORKER_GIT_MAX_CONCURRENT=value)
    assert "InvalidInput: BRANCHWORKER_GIT_MAX_CONCURRENT must be a whole number" in output


def test_admission_outlives_stop_all_and_a_fork():
    code = """
import os, pykka
def attempts():
    run_git(["version"], work=WorkClass.LIFECYCLE)
    print(snapshot().classes["lifecycle"].attempts, flush=True)
attempts()
pykka.ActorRegistry.stop_all()
attempts()
if os.fork() == 0:
    attempts()
    os._exit(0)
os.wait()
"""
    assert program(code, PYTHONWARNINGS="ignore").split() == ["1", "2", "1"]


def test_a_missing_or_old_git_is_named(tmp_path):
    assert "cannot start git" in program("require_git()", PATH=str(tmp_path))
    write_script(tmp_path / "git", "echo git version 2.30.2")
    assert "needs Git 2.39 or later, but" in program("require_git()", PATH=str(tmp_path))
