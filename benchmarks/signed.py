"""300 commits signed with an SSH key file, against `git add` and `commit -S` for each, one push."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commits import rewrites
from benchmarks.measure import (
    Options,
    Ratio,
    Result,
    Stopwatch,
    check,
    copy_of,
    plain_git,
    race,
    scratch,
)
from branchworker import GitTarget, Remote, Service
from fixtures.git import BareRemote
from fixtures.trees import fill_remote

FILES, COMMITS = 1_000, 300


def run(options: Options) -> Iterator[Result]:
    with scratch() as root:
        original = fill_remote(BareRemote(root / "original.git"), FILES)
        edits, key, signers = rewrites(COMMITS, FILES), root / "key", root / "signers"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        signers.write_text(f"* {key.with_suffix('.pub').read_text()}")

        def history(remote: BareRemote) -> object:
            trust = f"gpg.ssh.allowedSignersFile={signers}"
            verdicts = remote.git("-c", trust, "log", f"-{COMMITS}", "--format=%G?").split()
            check(verdicts == ["G"] * COMMITS, "a commit has no good signature")
            return remote.git("log", "--format=%T %an")

        def baseline(directory: Path) -> tuple[float, object]:
            remote = copy_of(original, directory / "remote.git")
            settings = ["--config=gpg.format=ssh", f"--config=user.signingKey={key}"]
            local = remote.clone(directory / "local", *settings)
            with Stopwatch() as watch:
                for edit in edits:
                    (local / edit.path).write_bytes(edit.content)
                    plain_git("add", edit.path, cwd=local)
                    plain_git("commit", "-S", f"--author={edit.author}", "-m", "Update", cwd=local)
                plain_git("push", "origin", "main", cwd=local)
            return watch.seconds, history(remote)

        def ours(directory: Path) -> tuple[float, object]:
            remote = copy_of(original, directory / "remote.git")
            with Service(directory / "state") as service:
                site = service.add_target(GitTarget("site", Remote(remote.url, signing_key=key)))
                site.atomic([])  # first contact, as the baseline's clone is not timed either
                service.flush()
                with Stopwatch() as watch:
                    site.submit(edits)
                    service.flush()
            return watch.seconds, history(remote)

        yield Ratio("300 signed commits", "s", *race(root, options.repeats, baseline, ours), 15)
