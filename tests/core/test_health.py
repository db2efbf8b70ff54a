from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from jorel.core.health import Health
from jorel.core.times import DAY, MINUTE, SECOND

START = 1_800_000_000 * SECOND
FRESH = Health(0, START, START)
LIMIT = MINUTE


def beating(health, seconds, *, keeping_up):
    for _ in range(seconds):
        health = health.after_beat(health.beat_at + SECOND, keeping_up)
    return health


def holds(health):
    return health.holds(health.beat_at, LIMIT)


def test_the_clock_runs_only_while_ingest_keeps_up():
    healthy = beating(FRESH, 100, keeping_up=True)
    assert healthy.clock_at(healthy.beat_at) == 100 * SECOND
    after_a_stop = healthy.after_beat(healthy.beat_at + DAY, keeping_up=True)
    after_an_outage = beating(beating(healthy, 1000, keeping_up=False), 1, keeping_up=True)
    for health in (after_a_stop, after_an_outage):
        assert 100 * SECOND <= health.clock_at(health.beat_at) <= 102 * SECOND


def test_the_hold_begins_after_five_seconds_behind_and_ends_at_the_limit():
    assert not holds(beating(FRESH, 5, keeping_up=False))
    assert holds(beating(FRESH, 6, keeping_up=False))
    assert holds(beating(FRESH, 65, keeping_up=False))
    assert not holds(beating(FRESH, 66, keeping_up=False))


def test_a_stop_does_not_use_up_the_limit():
    held = beating(FRESH, 30, keeping_up=False)
    assert held.holds(held.beat_at + DAY, LIMIT)
    assert holds(beating(held.after_beat(held.beat_at + DAY, keeping_up=False), 59, keeping_up=False))


def test_an_old_message_on_one_replica_holds_all_for_at_most_five_seconds():
    behind = replace(FRESH, behind_at=START)
    assert holds(beating(behind, 2, keeping_up=True))
    assert not holds(beating(behind, 5, keeping_up=True))


@given(st.lists(st.tuples(st.integers(0, 10 * SECOND), st.booleans(), st.booleans())))
def test_the_clock_never_goes_back_nor_outruns_real_time(beats):
    health, now, clock = FRESH, START, 0
    for gap, keeping_up, read_an_old_message in beats:
        now += gap
        health = (replace(health, behind_at=now) if read_an_old_message else health).after_beat(now, keeping_up)
        assert clock <= health.clock_at(now) <= clock + gap
        clock = health.clock_at(now)
