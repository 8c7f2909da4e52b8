"""The quick campaign, and proof that its oracle notices each kind of wrong."""

import subprocess
import sys
from pathlib import Path

import pytest

from branchworker import Outcome
from fixtures.campaign import clone_episode, oracle
from fixtures.campaign.oracle import Call, Record
from fixtures.campaign.person import SECRET
from fixtures.programs import stop

ADA, BO = "Ada <ada@example.com>", "Bo <bo@example.com>"
FIRST, SECOND = Call(1, "docs", ADA), Call(2, "docs", BO)


@pytest.mark.parametrize(
    "options", ["--kills 21", "--kills 12 --shared", "--kills 4 --clones", "--faults 10 --replicas"]
)
def test_a_quick_campaign(options):
    campaign = subprocess.Popen(
        [sys.executable, "-m", "fixtures.campaign", *options.split(), "--seed", "1"],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        report, _ = campaign.communicate()
    finally:
        stop(campaign)
    assert campaign.returncode == 0, report
    unit, number, *_ = options.removeprefix("--").split()
    assert f"{number} {unit}, 0 violations" in report


@pytest.mark.parametrize(
    ("published", "complaint"),
    [
        ([FIRST, SECOND], None),
        ([FIRST], "note-2.txt was acknowledged and is lost"),
        ([SECOND, FIRST], "out of order"),
        ([FIRST, SECOND, FIRST, SECOND], "goes back: [1, 2, 1, 2]"),
        ([FIRST, SECOND._replace(author=ADA)], "wrong author"),
    ],
)
def test_the_oracle_judges_edits(remote, published, complaint):
    for call in published:
        remote.commit({f"docs/{it.path}": it.content for it in call.edits}, author=call.author)
    outcomes = dict.fromkeys([1, 2], Outcome("committed", remote.tip()))
    found = oracle.violations(remote, Record("main", [FIRST, SECOND], outcomes), [])
    assert complaint in "\n".join(found) if complaint else not found


def test_the_oracle_judges_other_peoples_commits(remote):
    kept, lost = remote.commit({"a.md": "1"}), remote.commit({"a.md": "2"})
    remote.rewind()
    assert oracle.violations(remote, Record("main", foreign=[lost], rewound={kept}), []) == [
        f"main: foreign commit {lost} is lost",
        f"main: rewound commit {kept} is back",
    ]


@pytest.mark.parametrize(
    ("files", "said", "complaint"),
    [
        ({"a.md": "one two"}, "", None),
        ({"a.md": "one", "a.conflict-1.md": "two"}, "it is at a.conflict-1.md", None),
        ({"a.md": "one", "a.conflict-1.md": "two"}, "", "two is neither in a.md"),
        ({"a.md": "one"}, "", "two is neither in a.md"),
        ({"a.md": "one two", "key": SECRET}, "", "held is on the remote"),
    ],
)
def test_the_oracle_judges_clones(remote, files, said, complaint):
    remote.commit(files)
    remote.commit({"key": None})
    found = clone_episode.violations(remote, {"one": "a.md", "two": "a.md"}, said)
    assert complaint in "\n".join(found) if complaint else not found
