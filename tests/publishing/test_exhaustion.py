"""A machine that runs out of something does not cost a sound mirror."""

import os
import resource
from contextlib import ExitStack, contextmanager, suppress

import pytest

from branchworker import BranchworkerError, GitTarget, blob_id
from branchworker.admission import Failure, GitError, WorkClass
from branchworker.testing import settle
from branchworker.workers.publishing import lane
from branchworker.workers.publishing.damage import suggests_damage
from fixtures.services import mirror_of


@contextmanager
def descriptors_left(spare):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as taken:
        taken.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        highest = max(map(int, os.listdir("/proc/self/fd")))
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 20, limits[1]))
        held = []
        with suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for descriptor in held[spare:]:
            taken.callback(os.close, descriptor)
        for descriptor in held[:spare]:
            os.close(descriptor)
        yield


@pytest.fixture
def site(start, remote):
    service = start()
    target = service.add_target(GitTarget("site", remote.url))
    target.write("a", "first")
    service.flush()
    settle(service)
    (mirror_of(service) / "the-same").touch()
    yield service, target
    target.write("a", "last")
    service.flush()
    assert remote.files() == {"a": b"last"}
    assert (mirror_of(service) / "the-same").exists()


def test_without_descriptors(site):
    service, target = site
    for spare in range(8):
        target.write("a", str(spare))
        with descriptors_left(spare), suppress(BranchworkerError):
            service.flush()
            settle(service)


def test_libgit2_calls_an_object_missing_when_it_cannot_open_its_pack(site):
    mirror, contents = site[1].worker.publisher.lane.mirror, [b"1", b"2", b"3", b"4"]
    for content in contents:
        stream, own_pack = b"blob\ndata 1\n%s\n" % content, {"fastimport.unpackLimit": "0"}
        mirror.git(["fast-import", "--quiet"], WorkClass.LIFECYCLE, stdin=stream, config=own_pack)

    def read():
        with mirror.objects() as objects:
            return [objects[blob_id(it)].data for it in contents]

    assert read() == contents
    with descriptors_left(2):
        with pytest.raises(KeyError) as missing:
            read()
        assert not suggests_damage(missing.value, earlier_failures=10)
    assert suggests_damage(missing.value, earlier_failures=0)


@pytest.mark.parametrize(
    "cause",
    ["No space left on device", "unable to create thread: Resource temporarily unavailable"],
)
def test_a_repack_that_lacks_room(site, monkeypatch, cause):
    def repack(_):
        raise GitError(Failure.OTHER, cause)

    service, target = site
    monkeypatch.setattr("branchworker.workers.publishing.repack.MOST_PACKS", 1)
    monkeypatch.setattr(lane, "merge_packs", repack)
    target.write("a", "second")
    service.flush()
    target.worker.publisher.wait_until_idle()
