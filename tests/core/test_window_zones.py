"""`fixed` and `periodic` windows with a `timezone`."""

import random
from zoneinfo import ZoneInfo

import pytest

from jorel.core.envelope import digest
from jorel.core.times import DAY, HOUR, parse_duration, parse_instant, to_datetime
from jorel.core.windows.periods import period_at
from tests.support.steps import chain, event, firings, played, reasons
from tests.support.timeline import START, TICK
from tests.support.zones import CHANGES


def tick(time):
    return (parse_instant(f"2030-{time}:00Z") - START) // TICK


def periods(start, end, size, zone):
    found = [period_at(start, size, zone)]
    while found[-1][1] < end:
        found.append(period_at(found[-1][1], size, zone))
    return found


@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_periods_have_no_gap_and_no_overlap(name, change):
    zone, chance = ZoneInfo(name), random.Random(change)
    for size in map(parse_duration, ["7m", "15m", "45m", "1h", "90m", "2h", "6h", "7h", "1d", "36h", "7d", "30d"]):
        found = periods(change - DAY, change + 2 * DAY, size, zone)
        assert [start for start, _ in found[1:]] == [end for _, end in found[:-1]]
        for start, end in found:
            assert {period_at(each, size, zone) for each in (start, chance.randrange(start, end), end - 1)} == {
                (start, end)
            }


@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_a_day_is_one_whole_local_date(name, change):
    zone = ZoneInfo(name)
    for start, end in periods(change - 2 * DAY, change + 2 * DAY, DAY, zone):
        eve, first, last, morrow = (
            to_datetime(each).astimezone(zone).date() for each in (start - 1, start, end - 1, end)
        )
        assert eve < first == last < morrow


@pytest.mark.parametrize(
    ("midnight", "size", "hours"),
    [
        ("03-30T23:00", "1h", [1, 1, 1, 1]),
        ("10-26T22:00", "1h", [1, 1, 1, 1]),
        ("03-30T23:00", "90m", [1.5, 0.5, 1.5, 1.5]),
        ("10-26T22:00", "90m", [1.5, 2.5, 1.5, 1.5]),
        ("03-30T23:00", "6h", [5, 6, 6, 6]),
        ("10-26T22:00", "6h", [7, 6, 6, 6]),
        ("10-20T22:00", "7d", [169, 168]),  # a Monday
    ],
)
def test_only_the_period_that_holds_the_change_has_another_length(midnight, size, hours):
    start = START + tick(midnight) * TICK
    found = periods(start, start + sum(hours) * HOUR, parse_duration(size), ZoneInfo("Europe/Berlin"))
    assert [(end - start) / HOUR for start, end in found] == hours


@pytest.mark.parametrize(("kind", "trigger"), [("fixed", "watermark"), ("periodic", "period")])
def test_a_window_fires_at_local_midnight_after_23_or_25_hours(kind, trigger):
    sent = ["03-30T23:00", "03-31T21:59", "10-26T22:00", "10-27T22:59"]
    window = f"- window: {{type: {kind}, size: 1d, timezone: Europe/Berlin, reducer: count}}"
    run = played(window, *(event(0, tick(each)) for each in sent))
    assert firings(run) == [(tick("03-31T22:00"), 2, trigger), (tick("10-27T23:00"), 2, trigger)]
    assert run.each("jorel-window-start") == ["2030-03-30T23:00:00Z", "2030-10-26T22:00:00Z"]
    assert run.each("jorel-window-end") == ["2030-03-31T22:00:00Z", "2030-10-27T23:00:00Z"]


def test_lateness_counts_from_the_local_end():
    window = "- window: {type: fixed, size: 1d, timezone: Europe/Berlin, time: data, allowed-lateness: 5m}"
    [reason] = reasons(played(window, event("2030-03-31T12:00:00Z", tick("03-31T22:06"))))
    assert "ended at 2030-03-31T22:00:00Z" in reason


def test_only_a_zone_changes_the_grouping_that_stored_windows_have():
    def grouping(more):
        window = chain(f"- window: {{type: fixed, size: 1d{more}}}").windows_by_name["default#0"]
        return window.grouping

    assert grouping("") == digest("default#0", "('fixed', 86400000000, None, None, 'collect', 'pubsub')")[:8]
    assert len({grouping(""), grouping(", timezone: UTC"), grouping(", timezone: Asia/Tokyo")}) == 3
