"""Publish edits by two authors: python examples/publish.py"""

from tempfile import TemporaryDirectory

from branchworker import GitTarget, Service, Write
from branchworker.testing import TemporaryRemote

ADA, BO = "Ada <ada@example.com>", "Bo <bo@example.com>"

with TemporaryRemote() as remote, TemporaryDirectory() as state, Service(state) as service:
    service.signals.failed.connect(print, weak=False)
    site = service.add_target(GitTarget("site", remote.url, path="docs"))

    site.write("intro.md", "# Helo\n", author=ADA)
    site.write("intro.md", "# Hello\n", author=ADA)
    site.save(author=ADA, message="Write the intro")
    receipt = site.submit([Write("a.md", "a"), Write("b.md", "b")], author=BO, cursor="17")

    service.flush(timeout=30)
    for commit in remote.commits():
        print(f"{commit.author}: {commit.message}")
    print(receipt.wait().status, "up to", site.cursor)
