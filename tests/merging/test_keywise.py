"""Each case is one text, in which `«base|published|ours|merged»` marks what differs."""

import re
import sys

import pytest

from branchworker.workers.merging import formats
from branchworker.workers.merging.formats import is_sound, resolve


def version(text, number):
    return re.sub("«(.*?)»", lambda it: it[1].split("|")[number], text, flags=re.DOTALL).encode()


def merge(suffix, text):
    return resolve(f"dir/file.{suffix}".encode(), *(version(text, number) for number in range(3)))


ONE = "«1|2|1|2»"
OTHER = "«1|1|3|3»"


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("JSON", f'{{"a":{ONE},"b":{OTHER}}}'),
        ("json", '{\n  "a": 1«|,\n  "b": 2|,\n  "c": 3|,\n  "b": 2,\n  "c": 3»\n}\n'),
        ("json", '{ "a": 1«|, "b": 2|, "c": 3|, "b": 2, "c": 3» }'),
        ("json", '{«|"a": 1|"b": 2|"a": 1, "b": 2»}'),
        ("json", '{\n "x": {«|\n  "a": 1\n |\n  "b": 2\n |\n  "a": 1,\n  "b": 2\n »}\n}'),
        ("json", '{«\n "a": 1\n||\n "a": 1,\n "b": 2\n|\n "b": 2\n»}'),
        ("json", '{«"a": 1, "b": 2|"b": 2|"c": 3, "a": 1, "b": 2|"c": 3, "b": 2»}'),
        ("json", '{"a": 1«, "b": 2, "c": 3|, "c": 3|, "b": 2|»}'),
        ("json", '{«"a": 1, "b": 1|"b": 1, "a": 1|"a": 2, "b": 1|"b": 1, "a": 2»}'),
        ("json", '{«|"n": 1, ||"n": 1, »"a": 1, "b": 2«||, "n": 1|»}'),
        ("json", '{"a": «1|1.0|1|1.0», "b": «1|1|true|true», "c": 1e400}'),
        ("json", '{\n "a": 1, // «x|y|x|y»\n«| "b": 2,\n| "c": 3,\n| "b": 2,\n "c": 3,\n»}\n'),
        ("json", f'/* c */ {{"a" /* : */ : {ONE}, /* , */ "\\u0062": {OTHER}}} // end'),
        ("json", f'{{ "a": {ONE}\n, "b": {OTHER}\n}}\n'),
        ("json", f'[{{"id": 1, "a": {ONE}}}«||, {{"id": 2}}|, {{"id": 2}}»]'),
        ("yaml", f"a: {ONE}  # «x|x|y|y»\n"),
        ("yaml", f"a: {ONE}\r\nb: {OTHER}\nc: 1\r\n"),
        ("yaml", f"a: {ONE}«\n|\n|\r\n|\r\n»b: {OTHER}«\n|\n|\r\n|\r\n»"),
        ("yaml", "a: 1«|\nb: 2|\nc: 3|\nb: 2\nc: 3»"),
        ("yaml", "# head\n«|b: 2\n|c: 3\n|b: 2\nc: 3\n»a: 1\n"),
        ("yaml", "a:\n  b: 1\n  # c\n«|  d: 1\n|  e: 1\n|  d: 1\n  e: 1\n»f: 1\n"),
        ("yaml", "a: 1\n«|# on b\n|c: 1\n|c: 1\n# on b\n»b: 1\n"),
        ("yaml", "a:« {}|\n  b: 1|\n  c: 1|\n  b: 1\n  c: 1»\n"),
        ("yaml", f"a: >\n  {ONE}\n  # text\n\nb: {OTHER}\nc:\nd: 'x\n  y'\n"),
        ("yaml", "a:«| 1|| 1»  # c\nb:«|| 2| 2»\n"),
        ("yaml", f"%YAML 1.1\n--- # c\na: {ONE}\nb: {OTHER}\n...\n---\n"),
        ("yaml", f"a: {ONE}\nb: {OTHER}\n---\nc: {OTHER}\nd: {ONE}\n"),
        ("yaml", "name: a\n«|---\nname: b\n|---\nname: c\n|---\nname: b\n---\nname: c\n»"),
        ("yaml", f"metadata:\n  name: x{ONE}\n  namespace: y{OTHER}\n"),
        ("yaml", f"l:\n- name: x\n  a: {ONE}\n  b: {OTHER}\n«|- name: y\n||- name: y\n»"),
        ("yaml", f"l:\n  - «a: 1\n    ||a: 1\n    |»b: {OTHER}\n  - c: 1\n"),
        ("yaml", "- name: «a|c|a|c»\n- name: «b|b|d|d»\n"),
        ("yaml", f"d: &d\n  a: {ONE}\n  b: {OTHER}\np:\n  <<: *d\n  c: 1\n"),
        ("yaml", f"a: !Ref x{ONE}\nb: !!python/object/apply:os.getcwd []\nc: {OTHER}\n"),
        ("yaml", f"s: [a: 1, b]\nt:\n-\n- - x\na: {ONE}\nb: {OTHER}\n"),
        ("toml", f"a.b = {ONE}\na.'c d' = {OTHER}\nt = 1979-05-27 07:32:00\nn = nan\n"),
        ("toml", f'a = """\n[x]\n{ONE}""""\nb = {OTHER}\n'),
        ("toml", "a = 1\n«|\n[tool.x]\n|\n[tool.y]\n|\n[tool.x]\n\n[tool.y]\n»"),
        ("toml", "a = 1\n«|\n[x]\n|b = 2\n|b = 2\n\n[x]\n»"),
        ("toml", "[t]\n«|a = 1\n|b = 2\n|a = 1\nb = 2\n»\n# on u\n[u]\n"),
        ("toml", f"[[p]]\nname = 'x'\na = {ONE}\nb = {OTHER}\n[[p]]\nname = 'y'\n"),
    ],
)
def test_changes_to_different_keys_merge(suffix, text):
    assert merge(suffix, text) == version(text, 3)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("txt", f'{{"a":{ONE},"b":{OTHER}}}'),
        ("json", '{"a": «0|1|1.0»}'),
        ("json", '{"a": «0|1|true»}'),
        ("json", '{"a": «0|1|"1"»}'),
        ("json", '{«|"n": 1, |»"a": 1«||, "\\u006e": 2»}'),
        ("json", '{"a": 1«|, "n": {"x": 1}|, "n": {"y": 1}»}'),
        ("json", '{"a": 1«, "b": {"c": 1}||, "b": {"c": 1, "d": 1}»}'),
        ("json", '{"a": [1«|, 2|, 3»]}'),
        ("json", f'{{"a": [{ONE}, {OTHER}]}}'),
        ("json", f'{{"a": {ONE}, "b": {OTHER}, "c": 1, "c": 2}}'),
        ("json", f'{{"a": {ONE}, "b": {OTHER}'),
        ("yaml", "l:\n- name: a\n«|- name: b\n|- name: c\n»"),
        ("yaml", "- name: «a|c|a»\n- name: «b|b|c»\n"),
        ("yaml", "- name: «a|b|a»\n  port: «1|1|2»\n"),
        ("yaml", "- a: «1|2|1»\n  b: «0|0|9»\n- a: «2|1|2»\n  b: 0\n"),
        ("yaml", f"# «a|b|c»\na: {ONE}\n"),
        ("yaml", "a: 1 # «a|b|c»\n"),
        ("yaml", "a: 1\n«b: 1\n||b: 1 # needed\n»"),
        ("yaml", "a: 1\n«# x\nb: 1\n||# y\nb: 1\n»"),
        ("yaml", "a:\n  b: 1\n# c\n«|  d: 1\n|  e: 1\n»"),
        ("yaml", "a: «&x ||&x »1\n«||b: *x\n»"),
        ("yaml", "a: &x «1|2|1»\n«||b: *x\n»"),
        ("yaml", "d: &d\n  a: «1|2|1»\np:\n  <<: *d\n«||  a: 3\n»"),
        ("yaml", "a: 1\n«|b: &x 1\n|c: &x 2\n»"),
        ("yaml", f"t: !custom\n  a: {ONE}\n  b: {OTHER}\n"),
        ("yaml", f"r: &r [*r]\na: {ONE}\nb: {OTHER}\n"),
        ("yaml", "a:\n«  |    |  »b: 1\n«||  c: 1\n»"),
        ("toml", "a = «0|1|true»\n"),
        ("toml", "«|t.a = 1\n|»x = 1\n«||[t]\nb = 1\n»"),
        ("toml", "x = 1\n«[t]\na = 1\n||[t]\na = 1\n[t.u]\n»"),
    ],
)
def test_what_needs_a_guess_is_a_conflict(suffix, text):
    assert merge(suffix, text) is None


def test_two_new_files_conflict():
    assert resolve(b"a.json", None, b'{"a": 1}', b'{"b": 1}') is None


def directives(number):
    return "".join(f"%TAG !t{n}! x\n" for n in range(number))


def aliases(levels):
    rows = (f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}, *l{n}]\n" for n in range(levels))
    return "l0: &l0 x\n" + "".join(rows)


@pytest.mark.parametrize(
    ("suffix", "template", "within", "past"),
    [
        ("json", '{"a": A, "b": B, "c": C}', "[" * 60 + "]" * 60, "[" * 10**5 + "]" * 10**5),
        ("yaml", "a: A\nb: B\nc: C\n", "[" * 60 + "]" * 60, "[" * 10**5 + "]" * 10**5),
        ("yaml", "a: A\nb: B\nc:\nC\n", "- " * 60, "- " * 10**5),
        ("yaml", "a: A\nb: B\nC", aliases(5), aliases(50)),
        ("yaml", "C---\na: A\nb: B\n", directives(1), directives(101)),
        ("toml", "a = A\nb = B\nc = C\n", "[" * 60 + "]" * 60, "[" * 10**5 + "]" * 10**5),
        ("toml", "a = A\nb = B\nC = 1\n", "c." * 60 + "c", "c." * 10**5 + "c"),
        ("toml", "a = A\nb = B\n#C\n", "x" * 1000, "x" * formats.MAX_STRUCTURED_BYTES),
    ],
    ids=range(8),
)
def test_past_a_limit_there_is_only_the_line_merge(suffix, template, within, past):
    text = template.replace("A", ONE).replace("B", OTHER)
    assert merge(suffix, text.replace("C", within)) == version(text.replace("C", within), 3)
    text = text.replace("C", past)
    assert merge(suffix, text) is None
    assert is_sound(f"a.{suffix}".encode(), *(version(text, number) for number in (3, 1, 2)))


@pytest.mark.parametrize(
    ("path", "good", "bad"),
    [
        (b"a.json", b'{"a": 1}', b'{"a": 1, "b": {"c": 1, "\\u0063": 1}}'),
        (b"a.json", b'\xef\xbb\xbf{"a": 1}', b'{"a": 1,}'),
        (b"a.json", b'{"a": 1,} // c', b'{"a": 1, "a": 2} // c'),
        (b"a.json", b"{} /* c */", b"{} /* c"),
        (b"a.json", b"{}", b'{"\xff": 1}'),
        (b"a.YML", b"a: 1\n---\na: 1\n", b"a: 1\n---\nb: {c: [1]}\n'b': 1\n"),
        (b"a.yaml", b"- a: a\n- a: [a, a, a]\n", b"- a: 1\n  a: 2\n"),
        (b"a.yaml", b"a: &x !t 1\nb: *x\n", b"a: &x 1\n---\nb: *x\n"),
        (b"a.yaml", b"a: 1\n", b"a: 1\n b: 2\n"),
        (b"a.toml", b"[a]\n", b"[a]\n[b]\n[a]\n"),
    ],
)
def test_a_result_must_parse_if_both_sides_do(path, good, bad):
    assert not is_sound(path, bad, good, good)
    assert is_sound(path, good, good, good)
    assert is_sound(path, bad, good, bad)
    assert is_sound(path, bad, bad, good)
    assert is_sound(path + b"/json", bad, good, good)


def test_a_parser_is_imported_only_for_its_format(monkeypatch):
    name = f"{formats.__package__}.yaml_syntax"
    monkeypatch.delitem(sys.modules, name, raising=False)
    assert is_sound(b"a.json", b"1", b"1", b"1")
    assert name not in sys.modules
    assert is_sound(b"a.yaml", b"1", b"1", b"1")
    assert name in sys.modules
