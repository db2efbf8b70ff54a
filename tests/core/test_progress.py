from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from jorel.core.progress import Progress
from jorel.core.times import DAY, MINUTE, SECOND

START = 1_800_000_000 * SECOND
FRESH = Progress(0, START, START)
LIMIT = MINUTE


def reporting(progress, seconds, *, keeping_up):
    for _ in range(seconds):
        progress = progress.after_report(progress.reported_at + SECOND, keeping_up)
    return progress


def holds(progress):
    return progress.holds(progress.reported_at, LIMIT)


def test_the_clock_runs_only_while_ingest_keeps_up():
    healthy = reporting(FRESH, 100, keeping_up=True)
    assert healthy.dedup_clock_at(healthy.reported_at) == 100 * SECOND
    after_a_stop = healthy.after_report(healthy.reported_at + DAY, keeping_up=True)
    after_an_outage = reporting(reporting(healthy, 1000, keeping_up=False), 1, keeping_up=True)
    for progress in (after_a_stop, after_an_outage):
        assert 100 * SECOND <= progress.dedup_clock_at(progress.reported_at) <= 102 * SECOND


def test_the_hold_begins_after_five_seconds_behind_and_ends_at_the_limit():
    assert not holds(reporting(FRESH, 5, keeping_up=False))
    assert holds(reporting(FRESH, 6, keeping_up=False))
    assert holds(reporting(FRESH, 65, keeping_up=False))
    assert not holds(reporting(FRESH, 66, keeping_up=False))


def test_a_stop_does_not_use_up_the_limit():
    held = reporting(FRESH, 30, keeping_up=False)
    assert held.holds(held.reported_at + DAY, LIMIT)
    assert holds(reporting(held.after_report(held.reported_at + DAY, keeping_up=False), 59, keeping_up=False))


def test_an_old_message_on_one_replica_holds_all_for_at_most_five_seconds():
    behind = replace(FRESH, behind_at=START)
    assert holds(reporting(behind, 2, keeping_up=True))
    assert not holds(reporting(behind, 5, keeping_up=True))


@given(st.lists(st.tuples(st.integers(0, 10 * SECOND), st.booleans(), st.booleans())))
def test_the_clock_never_goes_back_nor_outruns_real_time(beats):
    progress, now, clock = FRESH, START, 0
    for gap, keeping_up, read_an_old_message in beats:
        now += gap
        progress = (replace(progress, behind_at=now) if read_an_old_message else progress).after_report(now, keeping_up)
        assert clock <= progress.dedup_clock_at(now) <= clock + gap
        clock = progress.dedup_clock_at(now)
