from branchworker.folders.hints import DELETION_PAUSE, LONGEST_DELETION, WRITER_PAUSE, Hints


def test_a_closed_file_is_due_at_once_and_leaves_no_deadline():
    hints = Hints(longest_write=5)
    hints.writing(b"a", 0)
    assert hints.take(0).paths == set()
    hints.finished(b"a", 0.1)
    assert hints.take(0.1).paths == {b"a"}
    assert hints.deadline() is None


def test_a_file_that_is_reopened_without_end_is_still_read():
    hints = Hints(longest_write=5)
    for tenth in range(51):
        hints.finished(b"a", tenth / 10)
        hints.writing(b"a", tenth / 10)
    assert hints.take(5).paths == {b"a"}


def test_a_new_file_gets_a_moment_to_be_renamed():
    hints = Hints(longest_write=5)
    hints.created(b"sed1234", 0, is_directory=False)
    hints.finished(b"sed1234", 0)
    assert hints.take(0.001).paths == set()
    hints.moved(b"sed1234", b"a", 0.002)
    assert hints.take(0.002).paths == {b"sed1234", b"a"}


def test_a_move_is_looked_at_whole_although_its_destination_is_being_written():
    hints = Hints(longest_write=5)
    hints.moved(b"a", b"b", 0)
    hints.moved(b"b", b"c", 0)
    hints.writing(b"c", 0)
    hints.take(0)
    batch = hints.take(WRITER_PAUSE)
    assert (batch.paths, batch.moves) == ({b"a", b"c"}, {b"a": b"c"})


def test_deletions_wait_for_quiet_but_not_for_ever():
    hints = Hints(longest_write=5)
    now = 0.0
    while now < LONGEST_DELETION:
        hints.vanished(b"%f" % now, now)
        assert hints.take(now) == (set(), False, True, {})
        assert hints.deadline() > now
        now += DELETION_PAUSE / 2
    assert hints.take(now).deletions_settled
