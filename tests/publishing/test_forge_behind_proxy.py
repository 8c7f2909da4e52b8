"""Gitea with LFS, behind nginx with TLS from a private authority. Plain Git is the witness."""

import json
import random
from itertools import count

import pytest

from branchworker import GitTarget, NotPublished, Remote, Service
from branchworker.testing import ManualClock
from fixtures.clones import User
from fixtures.folders import ADA, write
from fixtures.git import git
from fixtures.gitea import LARGEST_LFS_OBJECT, Gitea
from fixtures.nginx import LARGEST_BODY, Nginx
from fixtures.programs import require

TRACKED = {".gitattributes": "*.bin filter=lfs -text\n"}
REFUSED_SIZES = {"422": LARGEST_LFS_OBJECT + 1, "413": LARGEST_BODY + 1}
_numbers = count()


@pytest.fixture(scope="module")
def forge():
    require("git-lfs")
    forge = Gitea()
    with Nginx(forge.url) as forge.proxy:
        forge.public_url = forge.proxy.url
        with forge:
            yield forge


class Project:
    """A repository on the forge, and a folder or a clone that publishes to it with a token."""

    def __init__(self, forge, root):
        self.forge, self.root, self.name = forge, root, f"project-{next(_numbers)}"
        self.remote = forge.create(self.name, readme=True)
        self.folder = root / "work"
        self.service = Service(root / "state", clock=ManualClock())

    def clone(self, name, login=None):
        login = login or f"{self.forge.user}:{self.forge.token}"
        git("clone", self.remote.url.replace("://", f"://{login}@"), self.root / name)
        return self.root / name

    def start(self, kind):
        if kind == "folder":
            self.folder.mkdir(exist_ok=True)
            self.target("folder").attach(self.folder, author=ADA)
        else:
            User(self.clone("work"))
            git("lfs", "install", cwd=self.folder)
            self.service.add_clone(self.folder, watch=False, verify=kind == "clone")

    def target(self, name):
        remote = Remote(self.remote.url, token=self.forge.token)
        return self.service.add_target(GitTarget(name, remote))

    def publish(self, files):
        write(self.folder, files)
        self.service.flush()

    def lock_as_another(self, path):
        name = f"bo-{self.name}"
        theirs = self.clone("theirs", f"{name}:{self.forge.add_collaborator(self.name, name)}")
        [lock] = json.loads(git("lfs", "lock", "--json", path, cwd=theirs))
        return lambda: git("lfs", "unlock", "--id", lock["id"], cwd=theirs)


@pytest.fixture
def project(forge, tmp_path):
    git("config", "--global", "http.sslCAInfo", forge.proxy.authority)
    git("lfs", "install", "--skip-repo")
    project = Project(forge, tmp_path)
    yield project
    project.service.close(flush=False)


def test_a_private_authority_must_be_named(project):
    git("config", "--global", "--unset", "http.sslCAInfo")
    project.target("site").write("a.md", "a")
    with pytest.raises(NotPublished, match=r"http\.sslCAInfo"):
        project.service.flush()
    git("config", "--global", "http.sslCAInfo", project.forge.proxy.authority)
    project.service.flush()
    assert project.remote.files()["a.md"] == b"a"


@pytest.mark.parametrize("kind", ["folder", "clone"])
def test_a_token_uploads_through_the_proxy(project, kind):
    git("config", "--global", "credential.useHttpPath", "true")
    project.start(kind)
    project.publish(TRACKED | {"a.bin": b"\0one"})
    assert project.remote.files()["a.bin"].startswith(b"version https://git-lfs")
    assert (project.clone("fresh") / "a.bin").read_bytes() == b"\0one"
    stored = [it for it in (project.root / "state").rglob("*") if it.is_file()]
    assert not any(project.forge.token.encode() in it.read_bytes() for it in stored)


def test_the_branchs_lfsconfig_names_the_store(project, make_remote):
    store, theirs = make_remote("store"), project.clone("theirs")
    git("config", "--file", ".lfsconfig", "lfs.url", f"file://{store.path}", cwd=theirs)
    for command in (["add", "."], ["commit", "-m", "Use another store"], ["push"]):
        git(*command, cwd=theirs)
    project.start("folder")
    project.publish(TRACKED | {"a.bin": b"\0one"})
    assert [it.read_bytes() for it in store.path.glob("lfs/objects/*/*/*")] == [b"\0one"]
    assert (project.clone("fresh") / "a.bin").read_bytes() == b"\0one"


def test_a_store_on_another_host_gets_the_users_login_and_no_token(project, http_server):
    http_server.token = "unknown-to-both"
    asked = project.root / "asked"
    git("config", "--global", "credential.helper", f"!f() {{ cat >>'{asked}'; }}; f")
    project.start("folder")
    settings = {".lfsconfig": f"[lfs]\n\turl = {http_server.url}/store\n"}
    write(project.folder, settings)
    project.service.flush()
    with pytest.raises(NotPublished, match="authentication failed"):
        project.publish(TRACKED | {"a.bin": b"\0one"})
    assert {it.has_credential for it in http_server.requests} == {False}
    hosts = {it for it in asked.read_text().split() if it.startswith("host=")}
    assert hosts == {f"host={http_server.url.removeprefix('http://')}"}


@pytest.mark.parametrize("status", REFUSED_SIZES)
def test_an_object_that_the_host_refuses_is_set_aside(project, status):
    project.start("folder")
    project.publish(TRACKED | {"big.bin": bytes(REFUSED_SIZES[status]), "small.bin": b"\0"})
    [refused] = project.service.refused()
    assert refused.paths == ("big.bin",)
    assert sorted(project.remote.files()) == [".gitattributes", "README.md", "small.bin"]


def test_a_pointer_to_nothing_is_set_aside(project):
    project.start("folder")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'1' * 64}\nsize 5\n"
    project.publish(TRACKED | {"lost.bin": pointer})
    assert [it.paths for it in project.service.refused()] == [("lost.bin",)]


@pytest.mark.parametrize("kind", ["clone", "clone without hooks"])
def test_a_clone_goes_on_once_a_refused_object_is_removed(project, kind):
    project.start(kind)
    with pytest.raises(NotPublished, match="LFS server does not take this file"):
        project.publish(TRACKED | {"big.bin": bytes(REFUSED_SIZES["422"]), "a.md": "a"})
    assert sorted(project.remote.files()) == [".gitattributes", "README.md", "a.md"]
    (project.folder / "big.bin").unlink()
    project.service.flush()
    assert sorted(project.remote.files()) == [".gitattributes", "README.md", "a.md"]


def test_anothers_lock_refuses_a_write(project):
    project.start("folder")
    project.publish(TRACKED | {"a.bin": b"\0one"})
    unlock = project.lock_as_another("a.bin")
    project.publish({"a.bin": b"\0two"})  # as with Git, a lock binds only with locksverify
    before = project.remote.files()["a.bin"]
    git("config", "--global", "lfs.locksverify", "true")
    project.publish({"a.bin": b"\0three", "b.bin": b"\0free"})
    [refused] = project.service.refused()
    assert refused.paths == ("a.bin",) and "bo-" in refused.reason
    assert project.remote.files()["a.bin"] == before and "b.bin" in project.remote.files()
    unlock()
    project.service.retry_refused(refused.id)
    project.service.flush()
    assert (project.clone("fresh") / "a.bin").read_bytes() == b"\0three"


def test_a_lock_on_a_plain_file_binds_python_too(project):
    site = project.target("site")
    project.remote.commit({".lfsconfig": "[lfs]\n\tlocksverify = true\n"})
    project.lock_as_another("README.md")
    receipt = site.write("README.md", "mine")
    project.service.flush()
    assert receipt.outcome.status == "refused" and project.remote.files()["README.md"] != b"mine"


@pytest.mark.parametrize("kind", ["clone", "clone without hooks"])
def test_anothers_lock_holds_only_that_file_of_a_clone(project, kind):
    project.start(kind)
    project.publish(TRACKED | {"a.bin": b"\0one"})
    unlock, before = project.lock_as_another("a.bin"), project.remote.files()["a.bin"]
    git("config", "--global", "lfs.locksverify", "true")
    with pytest.raises(NotPublished, match=r"a\.bin.*holds the Git LFS lock"):
        project.publish({"a.bin": b"\0two", "b.bin": b"\0free"})
    assert project.remote.files()["a.bin"] == before and "b.bin" in project.remote.files()
    unlock()
    project.service.flush()
    fresh = project.clone("fresh")
    assert [(fresh / it).read_bytes() for it in ("a.bin", "b.bin")] == [b"\0two", b"\0free"]


def test_giteas_own_verdicts(project):
    forge, service, site = project.forge, project.service, project.target("site")
    path = f"/repos/{forge.user}/{project.name}"
    rule = {"rule_name": "main", "enable_push": True, "protected_file_patterns": "license"}
    forge.api("POST", f"{path}/branch_protections", rule)
    receipt = site.write("LICENSE", "mine")
    service.flush()
    assert receipt.outcome.status == "refused"
    forge.api("PATCH", f"{path}/branch_protections/main", {"enable_push": False})
    site.write("a.md", "a")
    with pytest.raises(NotPublished, match="The branch is protected"):
        service.flush()
    forge.unprotect(project.name)
    forge.api("PATCH", path, {"archived": True})
    with pytest.raises(NotPublished, match="unarchive it"):
        service.flush()
    forge.api("PATCH", path, {"archived": False})
    service.flush()
    assert sorted(project.remote.files()) == ["README.md", "a.md"]


def test_a_pack_that_the_proxy_turns_away_does_not_jam_the_branch(project):
    site = project.target("site")
    big = site.write("big.dat", random.Random(0).randbytes(LARGEST_BODY + 1))
    with pytest.raises(NotPublished, match=r"413.*big\.dat"):
        project.service.flush()
    site.write("a.md", "a")
    project.service.flush()
    assert big.outcome.status == "refused" and "a.md" in project.remote.files()
