import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
OUTPUT = {
    "async_edits.py": ["committed", "100 files"],
    "conflicts.py": [
        "committed merging/list.txt: merged with a change on the branch",
        "refused strict/list.txt: changed on the branch since this edit was made",
        "discarding strict/list.txt",
    ],
    "manual_clock.py": ["waiting", "failing", "healthy {'a.md': b'a'}"],
    "publish.py": [
        "Ada <ada@example.com>: Write the intro",
        "Bo <bo@example.com>: Add 2 files in docs/",
        "committed up to 17",
    ],
}


# The Flask app needs a server, and has a test of its own.
@pytest.mark.parametrize(
    "name", sorted({it.name for it in EXAMPLES.glob("*.py")} - {"flask_app.py"})
)
def test_example(name, tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == OUTPUT[name]
