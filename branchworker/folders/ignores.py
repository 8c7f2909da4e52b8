"""What is left out of a folder. Git evaluates both `.gitignore` and `--exclude`, in batches."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from branchworker.admission import WorkClass
from branchworker.events.errors import InvalidInput
from branchworker.events.text import to_bytes
from branchworker.workers.repository import Repository, nul_separated


class Ignores:
    def __init__(
        self, repository: Repository, scratch: Repository, excludes: Sequence[str], scope: bytes
    ) -> None:
        """`scratch` is an empty repository. `excludes` are relative to the directory `scope`."""
        self._repository = repository
        self._scratch = scratch
        self._scope = scope + b"/" if scope else b""
        assert repository.work_tree is not None
        top = os.fsencode(repository.work_tree / os.fsdecode(scope))
        self._excludes = [_as_rule(to_bytes(pattern), top) for pattern in excludes]

    def ignored(self, paths: Collection[bytes], work: WorkClass) -> set[bytes]:
        """Ask only about what is untracked: like Git, we go on following a tracked file."""
        return _matching(self._repository, paths, work)

    def excluded(
        self, files: Collection[bytes], work: WorkClass, *, directories: bool = False
    ) -> set[bytes]:
        """These are left alone even when tracked, and no `.gitignore` can bring them back."""
        if not self._excludes or not files:
            return set()
        if directories and any(rule.startswith(b"!") for rule in self._excludes):
            return set()  # something inside may be wanted after all
        mark = b"/" if directories else b""
        asked = {path.removeprefix(self._scope) + mark: path for path in files}
        git_dir = self._scratch.git_dir
        with TemporaryDirectory(prefix="tmp_", dir=git_dir) as temporary:
            rules, empty = Path(temporary, "rules"), Path(temporary, "empty")
            rules.write_bytes(b"\n".join(self._excludes) + b"\n")
            empty.mkdir()
            config = {"core.excludesFile": str(rules)}
            view = Repository(git_dir, self._scratch.cancel, work_tree=empty, config=config)
            return {asked[path] for path in _matching(view, asked, work)}


def check_pattern(pattern: object) -> str:
    if not isinstance(pattern, str) or not pattern.strip() or "\n" in pattern or "\0" in pattern:
        raise InvalidInput(f"{pattern!r} is not a pattern to exclude")
    return pattern


def _as_rule(pattern: bytes, top: bytes) -> bytes:
    """Paths as a shell completes them would match nothing, and so publish what they name."""
    for start in (b".", top):
        if pattern.startswith(start + b"/"):
            return pattern.removeprefix(start)
    return b"\\" + pattern if pattern.startswith(b"#") else pattern


def _matching(repository: Repository, paths: Collection[bytes], work: WorkClass) -> set[bytes]:
    if not paths:
        return set()
    result = repository.git(
        ["check-ignore", "-z", "--stdin", "--no-index"],
        work,
        stdin=nul_separated(b"./" + path for path in paths),  # a leading colon would be magic
        env={"GIT_FLUSH": "0"},
        check=False,
    )
    if result.returncode not in (0, 1):
        raise result.error()
    return {path[2:] for path in result.stdout.split(b"\0") if path}
