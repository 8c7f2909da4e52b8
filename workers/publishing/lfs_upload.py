"""Git LFS's part of a push from a mirror: it uploads objects, and verifies locks."""

import shutil
from collections.abc import Callable

from branchworker.admission import Endpoint, Failure, GitError, WorkClass
from branchworker.events.paths import ATTRIBUTES, LFS_SETTINGS
from branchworker.workers.commits.builder import Built
from branchworker.workers.commits.tree import Tree
from branchworker.workers.publishing.lfs import naming_files
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.push import Update, failure_of
from branchworker.workers.repository import has_object, is_true

_CRASH = "panic: sync: negative WaitGroup counter"  # a race in Git LFS 3.3, at a refused upload
_MOST_CRASHES = 3


def upload(
    mirror: Mirror,
    endpoint: Endpoint,
    branch: str,
    built: Built,
    work: WorkClass,
    fetch_blobs: Callable[[set[str], set[str]], None],
) -> GitError | None:
    """Return a refusal, and raise any other failure. A branch without LFS costs no process."""
    head = built.attempt.head
    if head is None or not built.plan.commits:
        return None
    with mirror.objects() as objects:
        tree = Tree(objects, head)
        settings, rules = tree.file(LFS_SETTINGS), tree.file(ATTRIBUTES)
        is_here = rules is not None and has_object(objects, rules.oid)
        said = objects[rules.oid].read_raw() if rules and is_here else b""
    may_have_locks = settings is not None or b"filter=lfs" in said or b"lockable" in said
    if not built.plan.lfs_pointers and not (may_have_locks and shutil.which("git-lfs")):
        return None
    if settings is not None and not mirror.has({settings.oid}):
        fetch_blobs({settings.oid}, set())
        if not mirror.has({settings.oid}):  # the objects would go to the wrong store
            raise GitError(Failure.OTHER, "the remote did not send .lfsconfig")
    if not (built.plan.lfs_pointers or _mentions_locks(mirror, settings and settings.oid, work)):
        return None
    update = Update(branch, built.attempt.parent, head)
    for _ in range(_MOST_CRASHES):
        result = mirror.lfs_pre_push(endpoint, update, built.lfs_objects, work)
        if _CRASH not in result.stderr:
            break
    if result.returncode == 0:
        return None
    error = failure_of(result)
    if error.kind is not Failure.REFUSED:
        raise error
    pointers = set(built.plan.lfs_pointers)
    with mirror.objects() as objects:
        files = (
            (path, objects[entry.oid].read_raw())
            for commit in built.plan.commits
            for path, entry in commit.changes
            if entry and entry.oid in pointers and has_object(objects, entry.oid)
        )
        return naming_files(error, files)


def _mentions_locks(mirror: Mirror, settings: str | None, work: WorkClass) -> bool:
    """Git LFS decides whether the setting applies. Any file can be locked, not only its own."""
    with mirror.objects() as objects:
        if settings is not None and b"locksverify" in objects[settings].read_raw().lower():
            return True
    users = mirror.settings(work).items()
    return any(key.endswith(".locksverify") and is_true(value) for key, value in users)
