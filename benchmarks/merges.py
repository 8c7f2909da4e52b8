"""600 edits that each need a three-way merge, against `git commit`, `pull --rebase` and `push`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Options, Ratio, Result, Stopwatch, check, plain_git, race, scratch
from branchworker import GitTarget, Service, Write, blob_id
from fixtures.git import BareRemote
from fixtures.trees import fill_remote, sample_files

FILES = 600


def run(options: Options) -> Iterator[Result]:
    originals = dict(sample_files(FILES))
    theirs = {path: b"theirs\n" + text for path, text in originals.items()}
    ours = {path: text + b"\nours\n" for path, text in originals.items()}

    def remote_in(directory: Path) -> BareRemote:
        remote = fill_remote(BareRemote(directory / "remote.git"), 1000)
        remote.commit(originals)
        return remote

    def with_git(directory: Path) -> tuple[float, object]:
        folder = (remote := remote_in(directory)).clone(directory / "clone", "--no-local")
        remote.commit(theirs)
        with Stopwatch() as watch:
            for path, content in ours.items():
                (folder / path).write_bytes(content)
            plain_git("commit", "--quiet", "--all", "--message", "Update", cwd=folder)
            plain_git("pull", "--quiet", "--rebase", cwd=folder)
            plain_git("push", "--quiet", cwd=folder)
        return watch.seconds, remote.git("rev-parse", "main^{tree}")

    def with_branchworker(directory: Path) -> tuple[float, object]:
        remote = remote_in(directory)
        with Service(directory / "state") as service:
            site = service.add_target(GitTarget("site", remote.url))
            site.atomic([])  # the first contact, as the baseline has its clone
            service.flush()
            remote.commit(theirs)
            with Stopwatch() as watch:
                receipt = site.submit(
                    Write(path, content, base=blob_id(originals[path]))
                    for path, content in ours.items()
                )
                service.flush()
        merged = sum(it.resolution == "merged" for it in receipt.wait().conflicts)
        check(merged == FILES, f"only {merged} were merged")
        return watch.seconds, remote.git("rev-parse", "main^{tree}")

    with scratch() as root:
        costs = race(root, options.repeats, with_git, with_branchworker)
        yield Ratio("600 edits that each need a merge", "s", *costs, 2)
