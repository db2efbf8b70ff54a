import random

from hypothesis import given
from hypothesis import strategies as st

from jorel.core.times import DAY, HOUR, MILLISECOND, MINUTE, SECOND
from jorel.core.watermark import Cause, Input, LagMeter, Reading, watermark_of

START = 1_800_000_000 * SECOND


class Reader:
    """One pipeline's row, and the replicas that report to it."""

    def __init__(self, limit=15 * MINUTE):
        self.now, self.reading, self.limit = START, Reading(START, START), limit
        self.meters = [LagMeter(1), LagMeter(2)]

    @property
    def watermark(self):
        return watermark_of("p", {"p": Input(self.reading, self.limit, {})}, self.now)

    @property
    def behind(self):
        return (self.now - self.watermark.at) / SECOND

    def read(self, *seconds_late, replica=0):
        times = sorted(self.now - int(each * SECOND) for each in seconds_late)
        self.reading = self.reading.after_input(self.meters[replica].read(times, self.now), self.now) or self.reading

    def wait(self, seconds, *, is_reading=True):
        for _ in range(seconds):
            self.now += SECOND
            self.reading = self.reading.after_report(self.now, is_reading)
            unlimited = watermark_of("p", {"p": Input(self.reading, self.limit, {})}, self.now, limited=False)
            self.reading = self.reading.after_noting(unlimited, self.now)


def test_rare_stragglers_hold_nothing_at_any_rate():
    for per_second in (1, 10, 1000):
        reader, rng = Reader(), random.Random(per_second)
        for _ in range(300):
            reader.read(*(rng.uniform(5, 60) if rng.random() < 0.01 else 0.05 for _ in range(per_second)))
            assert reader.behind == 0
            reader.wait(1)


def test_the_stragglers_of_a_burst_hold_nothing_once_they_are_the_only_input():
    reader = Reader()
    for _ in range(5):
        reader.read(*[0.5] * 990)
        reader.wait(1)
    for second in range(5, 55):
        reader.read(second + 0.5 - second % 5)
        assert reader.behind == 0
        reader.wait(1)


def test_input_that_is_all_late_holds_the_watermark_that_far_back_and_no_further():
    reader = Reader()
    for second in range(120):
        reader.read(*[8] * 99, 60)
        reader.wait(1)
        assert 8 <= reader.behind <= 9, second
    assert reader.watermark.cause is Cause.LATE_INPUT
    for _ in range(5):
        reader.read(*[0.1] * 100)
        reader.wait(1)
    assert reader.behind == 0


def test_a_replica_with_fresh_input_does_not_hide_the_lag_of_another():
    reader = Reader()
    for _ in range(10):
        reader.read(*[8] * 50)
        reader.read(*[0] * 500, replica=1)
        assert reader.behind >= 8
        reader.wait(1)


def test_after_a_gap_it_waits_through_silence_but_no_longer_than_the_gap():
    for gap, silence in [(5, 5), (60, 15), (3600, 15)]:
        reader = Reader(limit=DAY)
        reader.wait(gap - 1, is_reading=False)
        assert (reader.watermark.at, reader.watermark.cause) == (START, Cause.NOT_READING)
        reader.wait(silence)
        assert (reader.watermark.at, reader.watermark.cause) == (START, Cause.BACKLOG)
        reader.wait(1)
        assert reader.behind == 0


def test_a_backlog_in_any_order_holds_until_it_has_ended_though_fresh_input_comes_first():
    reader = Reader()
    reader.wait(100, is_reading=False)
    for _ in range(6):
        reader.wait(1)
        reader.read(*[0] * 20)
    for age in (10, 90, 30, 100):
        reader.read(*[age] * 20, *[0] * 20)
        reader.wait(4)
        assert reader.watermark.at <= START
    reader.wait(15)
    assert reader.behind == 0


def test_no_hold_is_longer_than_the_limit_and_a_stop_does_not_use_it_up():
    reader = Reader(limit=MINUTE)
    reader.wait(30, is_reading=False)
    reader.now += DAY
    reader.wait(59, is_reading=False)
    assert reader.watermark.at == START
    reader.wait(3, is_reading=False)
    assert reader.behind == 60


def test_the_time_held_is_known_after_the_hold_has_ended():
    reader = Reader()
    reader.wait(60, is_reading=False)
    reader.wait(20)
    assert reader.behind == 0
    assert 60 * SECOND <= reader.watermark.time_held(START + 10 * SECOND) <= 66 * SECOND
    assert reader.watermark.time_held(reader.now) == 0


def test_a_fed_pipeline_is_as_far_behind_as_the_furthest_of_its_feeders():
    now = START + MINUTE
    fresh, stopped = Reading(now, now), Reading(now, START)
    inputs = {
        "timers": Input(fresh, HOUR, {"created": None, "paid": None}),
        "created": Input(fresh, HOUR, {}),
        "paid": Input(fresh, HOUR, {"bank": None}),
        "bank": Input(stopped, HOUR, {}),
    }
    assert watermark_of("timers", inputs, now)[:3] == (START, Cause.FEEDER, "paid")
    assert watermark_of("created", inputs, now).at == now
    inputs["bank"] = Input(fresh, HOUR, {})
    inputs["timers"] = Input(fresh, HOUR, {"created": now - 300 * MILLISECOND, "paid": None})
    assert watermark_of("timers", inputs, now)[:3] == (now - 300 * MILLISECOND, Cause.FEEDER, "created")


def test_times_left_by_a_clock_that_was_an_hour_ahead_hold_nothing():
    reader = Reader()
    reader.now += HOUR
    reader.wait(3)
    reader.now -= HOUR
    assert reader.behind == 0
    reader.wait(1)
    assert reader.behind == 0


def test_the_dedup_clock_runs_only_while_input_is_read():
    reader = Reader()
    reader.wait(100)
    assert reader.reading.dedup_clock_at(reader.now) == 100 * SECOND
    reader.wait(1000, is_reading=False)
    reader.wait(15)
    assert 100 * SECOND <= reader.reading.dedup_clock_at(reader.now) <= 102 * SECOND


@given(st.lists(st.tuples(st.integers(0, 10 * SECOND), st.booleans(), st.integers(0, 30))))
def test_the_dedup_clock_never_goes_back_nor_outruns_real_time(reports):
    reader, clock = Reader(), 0
    for gap, is_reading, seconds_late in reports:
        reader.now += gap
        if is_reading:
            reader.read(*[seconds_late] * 5)
        reader.reading = reader.reading.after_report(reader.now, is_reading)
        assert clock <= reader.reading.dedup_clock_at(reader.now) <= clock + gap
        clock = reader.reading.dedup_clock_at(reader.now)
        assert reader.watermark.at <= reader.now
