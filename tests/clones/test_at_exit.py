"""Python's executors refuse work once the main thread has ended."""

import subprocess
import sys

import pytest

PROLOGUE = """
import atexit, sys, threading
from branchworker import GitTarget, Service
service = Service("state")
clone = service.add_clone("notes", watch=False)
service.add_target(GitTarget("other", sys.argv[1], branch="other"))
def finish():
    clone.flush()
    assert [it.error for it in service.log()] == [None, None]
def outlive():
    threading.main_thread().join()
    finish()
"""


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="it may start no thread at exit")
@pytest.mark.parametrize(
    "ending", ["", "atexit.register(finish)", "threading.Thread(target=outlive).start()"]
)
def test_a_clone_is_published_after_the_main_thread(user, remote, tmp_path, ending):
    user.write("new.md", "new")
    command = [sys.executable, "-c", PROLOGUE + ending, remote.url]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    assert remote.files()["new.md"] == b"new"
