"""Durations, commit messages and text that is safe to show."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchworker import InvalidInput
from branchworker.events.durations import seconds
from branchworker.events.messages import check_template, render, summarize
from branchworker.events.text import printable, to_bytes, to_text


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 9999), st.sampled_from(["", " "]))
def test_durations_add_up(hours, minutes, milliseconds, gap):
    expected = timedelta(hours=hours, minutes=minutes, milliseconds=milliseconds)
    text = gap.join([f"{hours}h", f"{minutes}m", f"{milliseconds}ms"])
    assert seconds(text) == pytest.approx(seconds(expected))


@given(st.text("0123456789.-e smhd", max_size=8) | st.floats() | st.integers())
def test_a_duration_is_in_range_or_refused(value):
    try:
        assert 0 <= seconds(value) <= 366 * 86400
    except InvalidInput as error:
        assert repr(value) in str(error)


@pytest.mark.parametrize("value", ["", "5x", "-1s", "1.2.3s", "1h30", "nan", True, None, -1])
def test_what_is_no_duration(value):
    with pytest.raises(InvalidInput):
        seconds(value)


FIELDS = ["{summary}", "{count}", "{paths}", "{author}", "{target}", "{date}", "{date:%Y}"]
SCRAPS = ["{", "}", "{date", "{author", ":", "!r", ".x", "[0]", "%", ">9", "a", "\n"]


@given(st.lists(st.sampled_from(FIELDS + SCRAPS), max_size=5).map("".join), st.binary(min_size=1))
def test_a_template_that_passes_the_check_always_renders(template, path):
    try:
        template = check_template(template)
    except InvalidInput as error:
        assert "\n" not in str(error)
        return
    assert b"\0" not in render(template, [("Add", path, "")], "{A} <a>", "site", 2e9).encode()


@pytest.mark.parametrize("template", ["{author.__class__}", "{0}", "{count:9}", "{date!s:>9}", " "])
def test_a_template_reaches_nothing_but_its_fields(template):
    with pytest.raises(InvalidInput):
        check_template(template)


@pytest.mark.parametrize(
    ("touched", "summary"),
    [
        ([("Update", b"notes/todo.md", "1")], "Update notes/todo.md"),
        ([("Add", b"docs/%d" % n, "1") for n in range(3)], "Add 3 files in docs/"),
        ([("Add", b"ab", "1"), ("Delete", b"ac", "2")], "Add ab; delete ac"),
        ([("Add", b"a", "1"), ("Update", b"b", "2")], "Update 2 files"),
        (
            [("Update", b"a", "1"), ("Delete", b"d/b", "2"), ("Delete", b"d/c", "3")],
            "Update a; delete 2 files in d/",
        ),
        ([("Add", b"new", "1"), ("Delete", b"old", "1")], "Rename old to new"),
        ([("Add", b"a\nb", "1")], "Add a\\nb"),
    ],
)
def test_default_messages(touched, summary):
    assert summarize(touched) == summary


@given(st.binary())
def test_any_bytes_survive_as_text_and_show_as_one_line(raw):
    assert to_bytes(to_text(raw)) == raw
    assert len(printable(raw).splitlines()) <= 1
    assert b"\x1b" not in printable(raw).encode()
