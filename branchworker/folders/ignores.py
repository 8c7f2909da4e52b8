"""What is left out of a folder. Git evaluates `.gitignore`, `exclude` and `allow`, in batches."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from branchworker.admission import WorkClass
from branchworker.events.paths import directories_of
from branchworker.events.text import to_bytes
from branchworker.system.scratch import ScratchDirectory
from branchworker.workers.repository import Repository, nul_separated

IGNORE_FILE = b".gitignore"


class Ignores:
    def __init__(
        self,
        repository: Repository,
        scratch: Repository,
        base: bytes,
        *,
        exclude: Sequence[str],
        allow: Sequence[str],
    ) -> None:
        """`scratch` is an empty repository. Patterns are relative to the directory `base`."""
        self._repository = repository
        self._scratch = scratch
        self._base = base + b"/" if base else b""
        assert repository.work_tree is not None
        self._root = os.fsencode(repository.work_tree)
        top = os.fsencode(repository.work_tree / os.fsdecode(base))
        self._excludes = [_as_rule(to_bytes(pattern), top) for pattern in exclude]
        self._allows = [_as_rule(to_bytes(pattern), top) for pattern in allow]
        self._users_file: str | None = None

    def ignored(self, paths: Collection[bytes], work: WorkClass) -> set[bytes]:
        """Whether or not they are tracked."""
        return _matching(self._repository, paths, work)

    def may_be_ignored(self, paths: Collection[bytes], work: WorkClass) -> bool:
        """Most plain folders have no ignore file, and a save need not start Git to hear so."""
        if self._users_file is None:
            configured = self._repository.settings(work).get("core.excludesfile")
            usual = f"{os.getenv('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
            self._users_file = os.path.expanduser(configured or usual)
        directories = {b".", *directories_of(paths)}
        files = [os.fsencode(self._users_file), *(it + b"/" + IGNORE_FILE for it in directories)]
        return any(os.path.exists(os.path.join(self._root, file)) for file in files)

    def reread_settings(self) -> None:
        self._users_file = None

    def excluded(
        self, files: Collection[bytes], work: WorkClass, *, directories: bool = False
    ) -> set[bytes]:
        """These are left alone even when tracked, and no `.gitignore` can bring them back."""
        if directories and any(rule.startswith(b"!") for rule in self._excludes):
            return set()  # something inside may be wanted after all
        return self._matching_rules(self._excludes, files, b"/" if directories else b"", work)

    def allowed(self, files: Collection[bytes], work: WorkClass) -> set[bytes]:
        """Their owner wants these published, although they look like secrets or unfinished."""
        return self._matching_rules(self._allows, files, b"", work)

    def _matching_rules(
        self, rules: list[bytes], paths: Collection[bytes], mark: bytes, work: WorkClass
    ) -> set[bytes]:
        if not rules or not paths:
            return set()
        asked = {path.removeprefix(self._base) + mark: path for path in paths}
        git_dir = self._scratch.git_dir
        with ScratchDirectory(prefix="tmp_", dir=git_dir) as temporary:
            file, empty = Path(temporary, "rules"), Path(temporary, "empty")
            file.write_bytes(b"\n".join(rules) + b"\n")
            empty.mkdir()
            config = {"core.excludesFile": str(file)}
            view = Repository(git_dir, self._scratch.cancel, work_tree=empty, config=config)
            return {asked[path] for path in _matching(view, asked, work)}


def _as_rule(pattern: bytes, top: bytes) -> bytes:
    """Paths as a shell completes them would match nothing, and so publish what they name."""
    for start in (b".", top):
        if pattern.startswith(start + b"/"):
            return pattern.removeprefix(start)
    return b"\\" + pattern if pattern.startswith(b"#") else pattern


def _matching(repository: Repository, paths: Collection[bytes], work: WorkClass) -> set[bytes]:
    if not paths:
        return set()
    return {path[2:] for path in check_ignore(repository, paths, work) if path}


def check_ignore(
    repository: Repository, paths: Iterable[bytes], work: WorkClass, *options: str
) -> list[bytes]:
    """The fields of Git's answer, in which each path starts with `./`."""
    result = repository.git(
        ["check-ignore", "-z", "--stdin", "--no-index", *options],
        work,
        stdin=nul_separated(b"./" + path for path in paths),  # a leading colon would be magic
        env={"GIT_FLUSH": "0"},
        check=False,
    )
    if result.returncode not in (0, 1):
        raise result.error()
    return result.stdout.split(b"\0")
