"""The real worker, on real Git, against a model that is a list of commits."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from branchworker import Delete, GitTarget, NotPublished, Service, Write
from branchworker.events.authors import SERVICE_IDENTITY
from branchworker.testing import ManualClock, advance, settle
from fixtures.git import OTHER_WRITER, BareRemote
from fixtures.workloads import ADA, BO

WINDOW, MAX_WINDOW = 5, 8
TARGETS = st.sampled_from(["one", "two"])
AUTHORS = st.sampled_from([ADA, ADA, BO, None])
PATHS = st.sampled_from(["a", "b", "d/c"])
CONTENTS = st.sampled_from([b"1", b"2", b"3"])
CHANGES = st.dictionaries(PATHS, st.none() | CONTENTS, min_size=1)


class Model:
    def __init__(self):
        self.files, self.commits = {}, []
        self.owner, self.changes = None, {}
        self.opened = self.touched = 0

    def edit(self, target, author, changes, now):
        if self.owner != (target, author):
            self.close()
            self.owner, self.opened = (target, author), now
        self.touched = now
        self.changes |= {f"{target}/{path}": content for path, content in changes.items()}

    def expire(self, now):
        if now >= min(self.touched + WINDOW, self.opened + MAX_WINDOW):
            self.close()

    def close(self):
        changed = sorted(it for it, new in self.changes.items() if self.files.get(it) != new)
        if changed:
            self.commits.append((self.owner[1] or SERVICE_IDENTITY, tuple(changed)))
        self.files = {it: new for it, new in (self.files | self.changes).items() if new}
        self.owner, self.changes = None, {}


def as_edits(changes):
    return [Delete(path) if new is None else Write(path, new) for path, new in changes.items()]


class WorkerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.remote = BareRemote(self.folder / "remote.git")
        self.clock, self.model = ManualClock(), Model()
        self.receipts, self.foreign, self.down = [], [], False
        self.start()

    def start(self):
        self.service = Service(self.folder / "state", clock=self.clock)
        for name in ("one", "two"):
            self.service.add_target(
                GitTarget(name, self.remote.url, path=name, window=WINDOW, max_window=MAX_WINDOW)
            )

    def accepted(self, receipt):
        self.receipts.append(receipt.id)

    @rule(target_name=TARGETS, author=AUTHORS, changes=CHANGES)
    def submit(self, target_name, author, changes):
        self.accepted(self.service.target(target_name).submit(as_edits(changes), author=author))
        self.model.edit(target_name, author, changes, self.clock.now())

    @rule(target_name=TARGETS, author=AUTHORS, changes=CHANGES)
    def atomic(self, target_name, author, changes):
        self.accepted(self.service.target(target_name).atomic(as_edits(changes), author=author))
        self.commit_alone(target_name, author, changes)

    @rule(target_name=TARGETS, files=st.dictionaries(PATHS, CONTENTS), prune=st.booleans())
    def resync(self, target_name, files, prune):
        self.accepted(self.service.target(target_name).resync(files, prune=prune))
        pruned = dict.fromkeys(["a", "b", "d/c"] if prune else [])
        self.commit_alone(target_name, None, pruned | files)

    def commit_alone(self, target, author, changes):
        self.model.close()
        self.model.edit(target, author, changes, self.clock.now())
        self.model.close()

    @precondition(lambda self: self.model.owner)
    @rule()
    def save(self):
        target, author = self.model.owner
        self.accepted(self.service.target(target).save(author=author))
        self.model.close()

    @rule(seconds=st.sampled_from([1, 4, 6]))
    def time_passes(self, seconds):
        advance(self.service, seconds)
        self.model.expire(self.clock.now())

    @rule()
    def flush(self):
        with suppress(*[NotPublished] * self.down):
            self.service.flush()
        self.model.close()

    @rule()
    def restart(self):
        settle(self.service)
        self.service.close(flush=False)
        self.start()

    @rule()
    def outage_begins_or_ends(self):
        settle(self.service)
        self.down = not self.down
        self.remote.hook("pre-receive", "echo maintenance; exit 1" if self.down else None)

    @rule()
    def someone_else_pushes(self):
        settle(self.service)
        self.foreign.append(self.remote.commit({f"theirs/{len(self.foreign)}": "x"}))

    def teardown(self):
        try:
            if self.down:
                self.outage_begins_or_ends()
            self.flush()
            log = self.remote.log()
            ours = [(it.author, it.paths) for it in log if it.author != OTHER_WRITER]
            assert ours == self.model.commits
            assert [it.id for it in log if it.author == OTHER_WRITER] == self.foreign
            files = self.remote.files()
            assert {it: files[it] for it in files if "theirs" not in it} == self.model.files
            for outcome in (self.service.receipt(it).outcome for it in self.receipts):
                assert outcome.status == "unchanged" or outcome.commit in [it.id for it in log]
            self.remote.fsck()
        finally:
            self.service.close(flush=False)
            shutil.rmtree(self.folder)


TestWorker = WorkerMachine.TestCase
TestWorker.settings = settings(
    max_examples=15, stateful_step_count=25, suppress_health_check=list(HealthCheck)
)
