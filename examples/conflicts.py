"""Merge with another writer, then set a stale write aside: python examples/conflicts.py"""

from tempfile import TemporaryDirectory

from branchworker import GitTarget, Service, blob_id
from branchworker.testing import TemporaryRemote

ORIGINAL = b"tea\nbread\nmilk\n"

with TemporaryRemote() as remote, TemporaryDirectory() as state, Service(state) as service:
    for content in (ORIGINAL, b"tea\nbread\ncream\n"):
        remote.commit({"merging/list.txt": content, "strict/list.txt": content})

    merging = GitTarget("merging", remote.url, path="merging")
    strict = GitTarget("strict", remote.url, path="strict", on_conflict="refuse")
    for target in map(service.add_target, (merging, strict)):
        receipt = target.write("list.txt", b"coffee\nbread\nmilk\n", base=blob_id(ORIGINAL))
        target.flush()
        outcome = receipt.wait()
        print(outcome.status, *outcome.conflicts)

    for write in service.refused():
        print("discarding", *write.paths)
        service.discard_refused(write.id)
