"""Has Git write files into the staging directory, with line endings and smudge filters applied."""

import re
from collections.abc import Collection, Mapping
from itertools import count

from branchworker.admission import Budget, WorkClass
from branchworker.clones import index
from branchworker.clones.clone import Clone
from branchworker.clones.staging_dir import Staging
from branchworker.events.edits import REGULAR
from branchworker.events.paths import ATTRIBUTES
from branchworker.events.text import to_bytes
from branchworker.workers.commits.tree import Entry
from branchworker.workers.publishing.lfs import object_named_by
from branchworker.workers.repository import is_true, nul_separated

_DOWNLOAD_BUDGET = Budget()
_FILTER_FAILED = re.compile(
    r"^fatal: (.*): smudge filter .* failed$|^error: '(.*)' was not filtered properly$",
    re.MULTILINE,
)
_MOST_TRIES = 8  # past that, the filter is at fault and not a file
_LONGEST_REASON = 300


def check_out(
    clone: Clone, staging: Staging, entries: Mapping[bytes, Entry], work: WorkClass
) -> dict[bytes, str]:
    """Return the files that their filter could not deliver, with what it said."""
    failed: dict[bytes, str] = {}
    env = {"GIT_INDEX_FILE": str(staging.directory / "index")}
    config, budget = index.PRIVATE_INDEX, None
    if _any_in_lfs(clone, entries.values()):
        env["GIT_LFS_PROGRESS"] = "/dev/stderr"  # which tells a slow download from a hung one
        budget = _DOWNLOAD_BUDGET
    for tries in count(1):
        staging.begin()
        rest = {path: it for path, it in entries.items() if path not in failed}
        clone.git(index.SET_ENTRIES, work, stdin=index.index_info(rest), env=env, config=config)
        command = ["checkout-index", "--all", f"--prefix={staging.new}/"]
        result = clone.git(command, work, env=env, config=config, budget=budget, check=False)
        if result.returncode == 0:
            break
        named = {to_bytes("".join(it)) for it in _FILTER_FAILED.findall(result.stderr)}
        culprits = named & rest.keys()
        if tries >= _MOST_TRIES or not culprits:  # a filter that cannot start names no file
            filters = _filters(clone, rest, env, work)
            broken = {filters.get(path) for path in culprits or filters}
            culprits |= {path for path, name in filters.items() if name in broken}
        if not culprits:
            raise result.error()
        failed |= dict.fromkeys(culprits, " ".join(result.error().detail.split())[:_LONGEST_REASON])
    return failed


def unconverted(clone: Clone, entries: Mapping[bytes, Entry]) -> dict[bytes, Entry]:
    """Those that Git is sure to write as they are, which spares reading them back."""
    config = clone.config()
    if (
        is_true(config.get("core.autocrlf", ""))
        or not is_true(config.get("core.filemode", "true"))
        or any(path.endswith(ATTRIBUTES) for path in entries)
        or clone.may_have_attributes(entries)
    ):
        return {}
    return {path: entry for path, entry in entries.items() if entry.mode in REGULAR}


def _filters(
    clone: Clone, paths: Collection[bytes], env: dict[str, str], work: WorkClass
) -> dict[bytes, bytes]:
    """The name of the filter, for those that have one."""
    command = ["check-attr", "-z", "--stdin", "filter"]
    listing = clone.git(
        command, work, stdin=nul_separated(paths), env=env, config=index.PRIVATE_INDEX
    ).stdout.split(b"\0")
    found = zip(listing[::3], listing[2::3], strict=False)
    return {path: name for path, name in found if name not in (b"unspecified", b"unset", b"set")}


def _any_in_lfs(clone: Clone, entries: Collection[Entry]) -> bool:
    if "filter.lfs.smudge" not in clone.config():
        return False
    with clone.objects() as objects:
        return any(object_named_by(objects[it.oid].read_raw()) for it in entries)
