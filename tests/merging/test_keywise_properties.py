"""Random documents, edited as trees and written out: the merge must be the tree with both edits."""

import copy
import json
import random
import tomllib
from dataclasses import dataclass, field
from itertools import count

import pytest
import yaml

from branchworker.workers.merging.formats import is_sound, resolve

SCALARS = ["1", "1.0", "true", '"x"', '"é # 🙂"', '"a: {b}, //"', "[1, 2]", '""', "-7"]


@dataclass
class Key:
    name: str
    value: str = ""
    children: list["Key"] = field(default_factory=list)
    above: str = ""
    beside: str = ""


def grow(rng, numbers, depth):
    number = next(numbers)
    key = Key(f"k{number}", rng.choice(SCALARS))
    if depth and rng.random() < 0.5:
        key.children = [grow(rng, numbers, depth - 1) for _ in range(rng.randint(1, 4))]
    key.above = rng.choice(["", "", f"above {number}"])
    key.beside = rng.choice(["", "", f"beside {number}"])
    return key


def walk(key):
    for child in key.children:
        yield key, child
        yield from walk(child)


def comments(key, sign, pad=""):
    return (
        f"{pad}{sign} {key.above}\n" if key.above and sign else "",
        f"  {sign} {key.beside}\n" if key.beside and sign else "\n",
    )


def as_yaml(parent, pad=""):
    text = ""
    for key in parent.children:
        above, beside = comments(key, "#", pad)
        value = beside + as_yaml(key, pad + "  ") if key.children else f" {key.value}{beside}"
        text += f"{above}{pad}{key.name}:{value}"
    return text


def as_stream(root):
    return f"kind: A\n---\nkind: B\nitems:\n- name: x\n{as_yaml(root, '  ')}---\nc: &c 1\nd: *c\n"


def as_json(parent, sign="", pad="  "):
    text = "{\n"
    for key in parent.children:
        above, beside = comments(key, sign, pad)
        value = as_json(key, sign, pad + "  ")[:-1] if key.children else key.value
        text += f'{above}{pad}"{key.name}": {value}{"," * (key is not parent.children[-1])}{beside}'
    return f"{text}{pad[2:]}}}\n"


def as_line(parent, template, comma):
    pairs = (
        template.format(key.name, as_line(key, template, comma) if key.children else key.value)
        for key in parent.children
    )
    return "{" + comma.join(pairs) + "}"


def as_toml(parent, prefix=""):
    text = ""
    for key in sorted(parent.children, key=lambda key: bool(key.children)):
        above, beside = comments(key, "#")
        if key.children:
            text += f"\n{above}[{prefix}{key.name}]{beside}{as_toml(key, f'{prefix}{key.name}.')}"
        else:
            text += f"{above}{key.name} = {key.value}{beside}"
    return text


STYLES = {
    "block.yaml": as_yaml,
    "stream.yml": as_stream,
    "flow.yaml": lambda root: f"a: {as_line(root, '{}: {}', ', ')}\n",
    "pretty.json": as_json,
    "comments.json": lambda root: as_json(root, "//"),
    "minified.json": lambda root: as_line(root, '"{}":{}', ",") + "\n",
    "tables.toml": as_toml,
    "inline.toml": lambda root: f"a = {as_line(root, '{} = {}', ', ')}\n",
}
FRAMES = [
    lambda text: text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\ufeff" + text,
    lambda text: text[:-1],
    lambda text: "\ufeff" + text[:-1].replace("\n", "\r\n"),
]


def edits(rng, root, numbers):
    """Edits of different keys. Each mapping keeps one key, and gains keys only beside that one."""
    pairs = list(walk(root))
    kept = {parent.name: rng.choice(parent.children).name for parent, _ in pairs}
    for parent, key in rng.sample(pairs, min(len(pairs), rng.randint(2, 8))):
        if kept[parent.name] == key.name:
            yield key.name, "add", grow(rng, numbers, 0)
        elif key.children or rng.random() < 0.4:
            yield key.name, rng.choice(["above", "beside"]), f"new {next(numbers)}"
        else:
            yield key.name, rng.choice(["value", "delete"]), str(next(numbers) + 100)


def edited(root, changes):
    root = copy.deepcopy(root)
    for name, action, argument in changes:
        parent, key = next(pair for pair in walk(root) if pair[1].name == name)
        if action == "add":
            parent.children.insert(parent.children.index(key) + 1, argument)
        elif action == "delete":
            parent.children.remove(key)
        else:
            setattr(key, action, argument)
    return root


@pytest.mark.parametrize("name", STYLES)
def test_edits_of_different_keys_give_the_bytes_of_making_both(name):
    for seed in range(150):
        rng, numbers = random.Random(seed), count()
        root = Key("root", children=[grow(rng, numbers, 2) for _ in range(rng.randint(2, 4))])
        changes = list(edits(rng, root, numbers))
        frame = rng.choice(FRAMES)
        base, published, ours, both = (
            frame(STYLES[name](edited(root, some))).encode()
            for some in ([], changes[::2], changes[1::2], changes)
        )
        assert resolve(name.encode(), base, published, ours) == both, seed


@pytest.mark.parametrize("name", [name for name in STYLES if name != "comments.json"])
def test_damaged_texts_never_raise_and_what_merges_parses(name):
    parse = {"toml": tomllib.loads, "json": json.loads}.get(name[-4:], yaml.compose_all)
    pieces = [*b"\n\r\t \0\xff\"'\\#&*!|>?:,-=.[]{}/"]
    rng, numbers = random.Random(name), count()
    merges = 0
    for _ in range(600):
        base = STYLES[name](Key("", children=[grow(rng, numbers, 1) for _ in range(2)])).encode()
        sides = [bytearray(base), bytearray(base)]
        for side in sides:
            at = rng.randrange(len(side))
            side[at : at + rng.randint(0, 2)] = rng.choices(pieces, k=rng.randint(0, 2))
        published, ours = map(bytes, sides)
        assert is_sound(name.encode(), published, published, ours)
        if merged := resolve(name.encode(), base, published, ours):
            try:
                list(parse(published.decode())), list(parse(ours.decode()))
            except (ValueError, yaml.YAMLError):
                continue  # these parsers know fewer dialects
            list(parse(merged.decode()))
            merges += 1
    assert merges
