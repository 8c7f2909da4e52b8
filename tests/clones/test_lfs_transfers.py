"""A pull outlasts a slow LFS server, and gives up on a silent one."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from branchworker import NotPublished
from branchworker.admission import Budget
from branchworker.clones import checkout
from fixtures.git import git
from fixtures.programs import require

IDLE = 2.0
PIECES = [bytes([number]) * 2**16 for number in range(12)]
SONG = b"".join(PIECES)
OID = hashlib.sha256(SONG).hexdigest()
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{OID}\nsize {len(SONG)}\n"


class LfsServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Download)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pause = 0.0  # before each piece
        self.closing = threading.Event()


class Download(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        actions = {"download": {"href": self.server.url}}
        body = json.dumps({"objects": [{"oid": OID, "size": len(SONG), "actions": actions}]})
        self.begin(len(body))
        self.wfile.write(body.encode())

    def do_GET(self):
        self.begin(len(SONG))
        for piece in PIECES:
            if self.server.closing.wait(self.server.pause):
                return
            self.wfile.write(piece)

    def begin(self, size):
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def lfs_server(user, remote, monkeypatch):
    require("git-lfs")
    git("lfs", "install", "--skip-repo")
    monkeypatch.setattr(checkout, "_DOWNLOAD_BUDGET", Budget(idle=IDLE))
    remote.commit({".gitattributes": "*.mp3 filter=lfs -text\n", "song.mp3": POINTER})
    with LfsServer() as server:
        threading.Thread(target=server.serve_forever).start()
        user.git("config", "lfs.url", server.url)
        yield server
        server.closing.set()
        server.shutdown()


def test_a_slow_download_outlasts_the_idle_budget(user, lfs_server):
    lfs_server.pause = 1.5 * IDLE / len(PIECES)
    user.sync()
    assert user.files()["song.mp3"] == SONG


def test_a_silent_download_is_given_up_and_tried_again(user, remote, lfs_server):
    lfs_server.pause = 600
    with pytest.raises(NotPublished, match="no progress"):
        user.sync()
    lfs_server.pause = 0
    user.sync()
    assert user.files()["song.mp3"] == SONG and "song.mp3" in remote.files()
    user.assert_level(remote)
