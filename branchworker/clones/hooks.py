"""Runs a clone's commit hooks on a commit that is not on the branch yet."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from branchworker.admission import WorkClass
from branchworker.clones.clone import Clone
from branchworker.clones.index import PRIVATE_INDEX, SET_ENTRIES, index_info
from branchworker.events.errors import BranchworkerError
from branchworker.events.text import to_bytes, to_text
from branchworker.system.scratch import ScratchDirectory
from branchworker.workers.commits.tree import Entry

_VERIFYING = ("pre-commit", "commit-msg")
_LONGEST_OUTPUT = 1000


class HookRefused(BranchworkerError):
    pass


class Hooks:
    def __init__(self, clone: Clone, *, verify: bool) -> None:
        self._clone = clone
        self._verify = verify

    def any_before_commit(self) -> bool:
        return any(map(self._is_active, ("prepare-commit-msg", *_VERIFYING)))

    def review(
        self, commit: str, message: str, pinned: Mapping[bytes, Entry], work: WorkClass
    ) -> tuple[str, str]:
        """The tree and the message as the hooks leave them.

        They get an index of their own, so they do not see what the user has staged.
        `pinned` entries stay as they are, because the files that a hook would add lack a change.
        """
        clone = self._clone
        with ScratchDirectory(prefix="tmp_", dir=clone.git_dir) as temporary:
            index, draft = Path(temporary, "index"), Path(temporary, "COMMIT_EDITMSG")
            env = {"GIT_INDEX_FILE": str(index), "GIT_EDITOR": ":"}
            with suppress(FileNotFoundError):
                shutil.copy2(clone.git_dir / "index", index)  # for its stamps
            clone.git(["read-tree", "--reset", commit], work, env=env, config=PRIVATE_INDEX)
            draft.write_bytes(to_bytes(message) + b"\n")
            self._run("pre-commit", [], env, work)
            self._run("prepare-commit-msg", [str(draft), "message"], env, work)
            self._run("commit-msg", [str(draft)], env, work)
            if pinned:
                clone.git(
                    SET_ENTRIES, work, stdin=index_info(pinned), env=env, config=PRIVATE_INDEX
                )
            tree = (
                clone.git(["write-tree"], work, env=env, config=PRIVATE_INDEX)
                .stdout.decode()
                .strip()
            )
            return tree, to_text(draft.read_bytes()).strip() or message

    def after_commit(self, work: WorkClass) -> None:
        with suppress(HookRefused):  # as in Git, it has no say
            self._run("post-commit", [], {}, work)

    def _is_active(self, name: str) -> bool:
        return (self._verify or name not in _VERIFYING) and self._clone.has_hook(name)

    def _run(self, name: str, arguments: list[str], env: dict[str, str], work: WorkClass) -> None:
        if not self._is_active(name):
            return
        result = self._clone.git(
            ["hook", "run", "--ignore-missing", name, "--", *arguments],
            work,
            env=env,
            config=PRIVATE_INDEX if env else None,
            check=False,
        )
        if result.returncode != 0:
            output = " ".join(result.stderr.split())[-_LONGEST_OUTPUT:] or "it gave no reason"
            raise HookRefused(
                f"the {name} hook holds the change: {output}. Fix that, or use --no-verify"
            )
