import pytest

from fixtures.folders import write


@pytest.fixture
def notes(tmp_path):
    write(tmp_path / "notes", {"a.md": "a\n"})
    return tmp_path / "notes"
