"""What the worker serialises itself comes back as it went in."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from branchworker import Conflict, Write
from branchworker.events.paths import path_problem
from branchworker.events.text import to_text
from branchworker.workers.journal import attempts
from branchworker.workers.journal.attempts import Attempt, Verdict

SHARED = settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
SYNTAX = [
    b'"',
    b"\\",
    b"\n",
    b" ",
    b"\\303",
    b"\xff",
    b"\xc3\xa9",
    b"done\n",
    b"#",
    b"{x}",
    b"A",
    b"a",
]
TRICKY = st.lists(st.sampled_from(SYNTAX) | st.binary(min_size=1, max_size=2), max_size=6).map(
    b"".join
)
NAMES = TRICKY.filter(lambda name: b"/" not in name and not path_problem(name)).map(to_text)
TEXT = st.binary(max_size=8).map(to_text)


@SHARED
@given(st.dictionaries(NAMES, TRICKY, min_size=10), NAMES)
def test_any_name_content_and_message_pass_through_fast_import(
    site, remote, publish, files, folder
):
    files = {f"{folder}/{name}": content for name, content in files.items()}
    message = "Subject\n\ndata 3\ndone\nM 644 inline x"
    publish(site.resync(files, prune=True, message=message))
    assert remote.files() == files
    assert remote.log()[-1].message == message
    assert publish(site.submit(Write(*file) for file in files.items())).status == "unchanged"
    remote.fsck()


VERDICTS = st.builds(
    Verdict,
    last=st.integers(0, 2**62),
    commit=st.none() | TEXT,
    subject=TEXT,
    only=st.none() | st.lists(TEXT),
    conflicts=st.lists(st.builds(Conflict, TEXT, st.just("kept_both"), st.none() | TEXT)),
    refused=st.dictionaries(TEXT, st.tuples(TEXT, TEXT)),
    spared=st.lists(st.integers(0, 2**62)),
)


@settings(SHARED, max_examples=30)
@given(st.lists(VERDICTS, max_size=3))
def test_attempts_are_read_back_as_recorded(service, verdicts):
    attempt = Attempt("1" * 40, None, verdicts)
    journal = service.context.journal
    attempt.id = journal._write(lambda db: attempts.record(db, 1, attempt), durable=False).result()
    with journal._reading() as db:
        assert attempts.load(db, 1, newest=1) == [attempt]
