"""JSON bodies: the same answers as `json.loads`, at a bounded cost."""

import base64
import json
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from branchworker import InvalidInput, TooLarge, Write
from branchworker.server import json_reader, parsing, running, schemas, writing
from branchworker.server.parsing import parsed
from branchworker.server.schemas import EditsBody, ResyncBody

AWKWARD = ["\\", "\\" * 7, '"', "u", "d83d", "\n", "é", "😀", "\udce9", "\ud83d", "a" * 9, " "]


def test_any_window_gives_what_json_loads_gives(monkeypatch):
    chance = random.Random(12)
    for _ in range(1500):
        monkeypatch.setattr(json_reader, "WINDOW", chance.randint(20, 60))
        texts = ["".join(chance.choices(AWKWARD, k=chance.randrange(30))) for _ in range(3)]
        edits = [{"path": texts[0], "content": it, "executable": True} for it in texts]
        text = json.dumps({"edits": edits}, indent=chance.choice([None, 1, 70]))
        text = text.replace("\\u00e9", "é")
        if chance.random() < 0.5:
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(["", *'"\\,:{}[]1 \n']) + text[at + 1 :]
        body = text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"]))
        try:
            expected = EditsBody.model_validate(json.loads(body))
        except ValueError:
            with pytest.raises(InvalidInput):
                parsed(body, EditsBody)
        else:
            assert parsed(body, EditsBody).edits == expected.edits


def test_base64_is_decoded_in_pieces(monkeypatch):
    monkeypatch.setattr(schemas, "_BASE64_PIECE", 7)

    def decoded(text):
        return parsed(json.dumps({"files_base64": {"a": text}}).encode(), ResyncBody).snapshot()

    for size in range(70):
        content = random.Random(size).randbytes(size)
        assert decoded(base64.encodebytes(content).decode()) == {"a": content}
    for text in ("QQ==QUJDQUJD", "QUJDQQ==QUJD", "QUJDQUJDQ", "QUJDQUJD!UJD", "QUJDQUJé"):
        with pytest.raises(InvalidInput, match="base64"):
            decoded(text)


MANY = 300_000
KEYS = ",".join(f'"k{n}":0' for n in range(MANY))


@pytest.mark.parametrize(
    ("model", "start", "repeated", "cause"),
    [
        (EditsBody, '{"edits":[', '{"pth":"a","contnt":"b"},', "edits.0.pth: .* mean path"),
        (EditsBody, '{"edits":[{"path":"a","content":""},', "{},", "edits.1.path: is missing"),
        (EditsBody, '{"edits":[', "[],", "edits.0: must be a table"),
        (EditsBody, '{"edits":[', "0,", "edits.0: must be a table"),
        (EditsBody, '{"edits":[{"content":[', "{},", "edits.0.content: must be text"),
        (EditsBody, '{"edits":[{"path":', "[", "edits.0.path: must be text"),
        (EditsBody, '{"edits":[{', None, "edits.0.k0: unknown key"),
        (EditsBody, '{"edits":{', None, "edits: must be a list"),
        (EditsBody, '{"author":[', "{},", "author: must be text"),
        (EditsBody, '{"edits":', "1", "not valid JSON"),
        (EditsBody, "{", None, "k0: unknown key"),
        (EditsBody, '{"edit":[', "{},", "did you mean edits"),
        (ResyncBody, '{"files":{', None, "files.k0: must be text"),
        (ResyncBody, '{"files":{"a":', '{"a":', "files.a: must be text"),
        (ResyncBody, '{"files_base64":{"a":"!",', None, "files_base64.a: must be text in"),
    ],
)
def test_a_bad_body_is_refused_before_much_is_built(model, start, repeated, cause):
    body = (start + (repeated * MANY if repeated else KEYS)).encode()
    parsed(b'{"edits":[]}', EditsBody), parsed(b'{"files":{},"files_base64":{}}', ResyncBody)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match=cause):
            parsed(body, model)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_the_limit_on_entries(monkeypatch):
    assert parsing.MOST_ENTRIES >= 200_000
    monkeypatch.setattr(parsing, "MOST_ENTRIES", 2)
    edit = {"path": "a", "content": "b"}
    body = parsed(json.dumps({"edits": [edit] * 2}).encode(), EditsBody)
    assert body.edits == [Write("a", "b")] * 2
    with pytest.raises(TooLarge, match="more than 2 entries"):
        parsed(json.dumps({"edits": [edit] * 3}).encode(), EditsBody)
    with pytest.raises(TooLarge, match="files: has more than 2"):
        parsed(json.dumps({"files": dict.fromkeys("abc", "")}).encode(), ResyncBody)


def test_one_tenants_bodies_take_one_thread_and_not_the_loop(serve, monkeypatch):
    entered, go_on = threading.Semaphore(0), threading.Event()

    def slow(body, model):
        if b"slow" in body:
            entered.release()
            go_on.wait(60)
        return parsed(body, model)

    def post(name, path):
        edits = [{"path": path, "content": "x" * 5000}]
        return served.tenant(name).post(f"/targets/{name}/edits", json={"edits": edits}).status_code

    monkeypatch.setattr(writing, "parsed", slow)
    monkeypatch.setattr(running, "_BODY_THREADS", 2)
    served = serve({"site": {"path": "a"}, "rival": {"path": "b"}})
    with ThreadPoolExecutor(4) as clients:
        posts = [clients.submit(post, "site", "slow") for _ in range(4)]
        try:
            assert entered.acquire(timeout=20)
            assert [post("rival", "quick") for _ in range(3)] == [202] * 3
            assert not entered.acquire(blocking=False)
        finally:
            go_on.set()
    assert [it.result() for it in posts] == [202] * 4
