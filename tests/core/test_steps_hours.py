"""The step `deliver-between`."""

import random
from itertools import count
from zoneinfo import ZoneInfo

import pytest

from jorel.core.steps.deliver_between import Hours
from jorel.core.times import DAY, HOUR, MINUTE, format_instant, to_datetime
from jorel.simulator.simulator import Simulator
from tests.support.steps import chain, event, reasons, through
from tests.support.timeline import START, TICK, simulate
from tests.support.zones import CHANGES

AN_HOUR = HOUR // TICK
DAYTIME = "- deliver-between: {from: 08:00, to: 21:00}"


def is_allowed(instant, zone, start, end, days):
    face = to_datetime(instant).astimezone(zone)
    time, today = face.hour * HOUR + face.minute * MINUTE, face.weekday()
    if start < end:
        return today in days and start <= time < end
    return (today in days and time >= start) or ((today - 1) % 7 in days and time < end)


@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_it_finds_the_moment_that_watching_the_clock_would(name, change):
    zone, chance, step = ZoneInfo(name), random.Random(change), 15 * MINUTE
    for _ in range(300):
        start, end = chance.sample(chance.choice([range(0, DAY, step), range(-2 * HOUR, 4 * HOUR, step)]), 2)
        rule = start % DAY, end % DAY or chance.choice([0, DAY]), set(chance.sample(range(7), chance.choice([1, 5, 7])))
        due = change + chance.randrange(-chance.choice([1, 8]) * DAY, DAY)
        later = (each for each in count(due - due % step + step, step) if is_allowed(each, zone, *rule))
        assert Hours(*rule).next_allowed(due, zone) == (due if is_allowed(due, zone, *rule) else next(later)), rule


@pytest.mark.parametrize(
    ("settings", "due", "sent"),
    [
        ("from: 08:00, to: 21:00", "01-01T08:00:00", "01-01T08:00:00"),
        ("from: 8:00, to: 21:00", "01-01T20:59:59", "01-01T20:59:59"),
        ("from: 08:00:30, to: 21:00", "01-01T21:00:00", "01-02T08:00:30"),
        ("from: 22:00, to: 24:00", "01-02T00:00:00", "01-02T22:00:00"),
        ("from: 22:00, to: 00:00", "01-01T23:59:00", "01-01T23:59:00"),
        ("from: 22:00, to: 06:00, days: Friday", "01-04T05:00:00", "01-04T22:00:00"),
        ("from: 22:00, to: 06:00, days: fri", "01-05T05:00:00", "01-05T05:00:00"),
        ("days: mon-fri", "01-05T12:00:00", "01-07T00:00:00"),
        ("days: 'Sat-Mon, thurs'", "01-01T12:00:00", "01-03T00:00:00"),
        ("days: [sat, sun]", "01-01T12:00:00", "01-05T00:00:00"),
        ("from: 02:30, to: 04:00, timezone: Europe/Berlin", "03-31T00:00:00", "03-31T01:00:00"),
        ("from: 02:15, to: 02:45, timezone: Europe/Berlin", "03-31T00:00:00", "04-01T00:15:00"),
        ("from: 01:00, to: 02:30, timezone: Europe/Berlin", "10-27T00:45:00", "10-27T01:00:00"),
    ],
)
def test_ranges_and_days_as_people_write_them(settings, due, sent):
    run = through(f"- deliver-between: {{{settings}}}", 1, deliver_at=f"2030-{due}Z")
    assert [format_instant(START + round(each.at * TICK)) for each in run.outputs] == [f"2030-{sent}Z"]


def test_a_backlog_that_is_read_at_night_waits_for_the_morning():
    run = simulate(chain(DAYTIME), [(23 * AN_HOUR, [event(1, 12 * AN_HOUR)])])
    assert run.timeline == [(32 * AN_HOUR, "1")]


def test_a_backlog_that_is_read_by_day_keeps_the_time_at_which_it_should_have_gone():
    simulator = Simulator(chain(DAYTIME), START + 12 * HOUR)
    simulator.receive([event(1, 3 * AN_HOUR), event(2, 9 * AN_HOUR)])
    times = [(each.envelope.due - START, each.at - START) for each in simulator.run_until()]
    assert times == [(8 * HOUR, 12 * HOUR), (9 * HOUR, 12 * HOUR)]


@pytest.mark.parametrize(
    ("zone", "cause"),
    [
        ("Asia/Tokio", "timezone-from 'data.zone': 'Asia/Tokio' is not a time zone: did you mean 'Asia/Tokyo'?"),
        (None, "is empty"),
        (["UTC"], "not a single value"),
        ("x" * 2_000, "too long"),
        *(
            (each, "is not a time zone")
            for each in (2, "Europe", "localtime", "../UTC", "__init__/a", "a/" * 400, "\0")
        ),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_zone_is_one_dead_letter(zone, cause):
    step = "- deliver-between: {from: 10:00, to: 21:00, timezone-from: data.zone}"
    run = through(step, {"zone": "Asia/Tokyo"}, {"zone": zone}, {"zone": "America/Lima"})
    assert [each.at / AN_HOUR for each in run.outputs] == [0, 1]
    [reason] = reasons(run)
    assert reason.startswith("step 1 (deliver-between): timezone-from") and cause in reason
