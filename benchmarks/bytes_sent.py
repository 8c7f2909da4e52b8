"""The size of the push for a one-line change to a 30 KB file, against Git's."""

from collections.abc import Callable, Iterator

from benchmarks.measure import Options, Ratio, Result, check, plain_git, scratch, tree_of
from branchworker import GitTarget, Service, blob_id
from fixtures.http_server import GitHttpServer
from fixtures.trees import fill_remote

LINES = [blob_id(b"%d" % number) + "\n" for number in range(750)]


def run(_: Options) -> Iterator[Result]:
    with scratch() as root, GitHttpServer(root / "http") as server:

        def sizes(publish: Callable[[str], None]) -> list[int]:
            for number in (1, 2):
                publish("".join(["changed\n"] * number + LINES[number:]))
            return [request.size for request in server.requests if request.is_push][-2:]

        remotes = [fill_remote(server.create(name), 100) for name in ("git", "ours")]
        for remote in remotes:
            remote.commit({"notes.txt": "".join(LINES)})
        plain_git("clone", remotes[0].url, local := root / "local")

        def with_git(text: str) -> None:
            (local / "notes.txt").write_text(text)
            plain_git("commit", "-am", "Update notes.txt", cwd=local)
            plain_git("push", cwd=local)

        baseline = sizes(with_git)
        with Service(root / "state") as service:
            site = service.add_target(GitTarget("site", remotes[1].url))

            def with_ours(text: str) -> None:
                site.write("notes.txt", text)
                service.flush()

            ours = sizes(with_ours)
        check(tree_of(remotes[0]) == tree_of(remotes[1]), "the two sides left different trees")
    yield Ratio("A one-line change to a 30 KB file", "bytes", baseline[1], ours[1], 0.5)
    yield Ratio("The first, of a file that was never read", "bytes", baseline[0], ours[0], None)
