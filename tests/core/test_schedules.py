"""Cron lines, their mistakes, and ticks in a config's tests."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from jorel import JorelError, parse_config
from jorel.core.schedule import Cron
from jorel.core.times import from_datetime, to_datetime
from jorel.simulator.config_tests import run_test

HEAD = "project-id: p\ningress-subscription: subs\ndefault: {topic-name: out}\n"


def ticks(line, after, count, zone="UTC", form="%d %H:%M"):
    cron, zone = Cron(line), ZoneInfo(zone)
    instant, found = from_datetime(datetime.fromisoformat(after).replace(tzinfo=zone)), []
    for _ in range(count):
        instant = cron.after(instant, zone)
        found.append(to_datetime(instant).astimezone(zone).strftime(form))
    return found


@pytest.mark.parametrize(
    ("line", "days"),
    [
        *((f"0 0 * * {sunday}", "01-06 01-13") for sunday in ("0", "7", "SUN", "0,7")),
        ("@weekly", "01-06 01-13"),
        ("@monthly", "02-01 03-01"),
        ("0 0 * * 1-5", "01-02 01-03 01-04 01-07"),
        ("0 0 * * 5-7", "01-04 01-05 01-06 01-11"),
        ("0 0 * * sat-sun", "01-05 01-06 01-12"),
        ("0 0 * * */2", "01-03 01-05 01-06 01-08"),
        ("0 0 13 * fri", "01-04 01-11 01-13 01-18"),
        ("0 0 */2 * fri", "01-11 01-25 02-01"),
        ("0 0 30 2 mon", "02-04 02-11"),
        ("0 0 31 * *", "01-31 03-31 05-31"),
        ("0 0 29 feb *", "02-29 02-29"),
        ("0 0 1 jan-dec/5 *", "06-01 11-01 01-01"),
        ("0 0 L * *", "01-31 02-28 03-31 04-30"),
        ("0 0 15,L * ?", "01-15 01-31 02-15"),
        ("0 0 L-2 * *", "01-29 02-26"),
        ("0 0 L-30 * *", "03-01 05-01"),
        ("0 0 LW * *", "01-31 02-28 03-29"),
        ("0 0 1W 6,9 *", "06-03 09-02"),
        ("0 0 16W * *", "01-16 02-15 03-15"),
        *((f"0 0 ? * {last_friday}", "01-25 02-22 03-29") for last_friday in ("5L", "FRIL", "L5")),
        ("0 0 * * tue#2,7#1", "01-06 01-08 02-03 02-12"),
        ("0 0 * * 5#5", "03-29 05-31"),
        ("0 0 L * mon#1", "01-07 01-31 02-04"),
        ("0 0 ? * fri-mon", "01-04 01-05 01-06 01-07 01-11"),
        ("0 0 * * fri-tue/2", "01-04 01-06 01-08 01-11"),
        ("0 0 30-2 * *", "01-02 01-30 01-31 02-01 02-02 03-01"),
        ("0 0 1 nov-feb *", "02-01 11-01 12-01 01-01"),
    ],
)
def test_days_mean_what_they_do_in_crontab(line, days):
    assert ticks(line, "2030-01-01", len(days.split()), form="%m-%d") == days.split()  # from a Tuesday


def test_steps_and_lists_pick_the_times():
    assert ticks("5/20,7 9-17/8 * * *", "2030-01-01T09:05", 4) == ["01 09:07", "01 09:25", "01 09:45", "01 17:05"]


def test_a_range_of_hours_wraps_past_midnight():
    assert ticks("0 22-2/2 * * *", "2030-01-01T12:00", 4) == ["01 22:00", "02 00:00", "02 02:00", "02 22:00"]


@pytest.mark.parametrize(
    ("zone", "hint"),
    [
        ("GMT+2", "'Etc/GMT-2'"),
        ("UTC-05:00", "'Etc/GMT+5'"),
        ("+05:30", "such as Europe/Berlin"),
        ("PST", "such as Europe/Berlin"),
        ("America/Boston", "such as Europe/Berlin"),
        ("new york", "did you mean 'America/New_York'"),
    ],
)
def test_the_hint_for_a_zone_never_has_another_offset(zone, hint):
    with pytest.raises(JorelError) as error:
        parse_config(f"{HEAD}schedules: [{{name: a, cron: '@daily', timezone: '{zone}'}}]")
    assert hint in str(error.value)


def test_a_fixed_time_that_the_clocks_skip_ticks_once_as_they_change():
    assert ticks("15,30 2 * * *", "2030-03-30T02:20", 3, "Europe/Berlin") == ["30 02:30", "31 03:00", "01 02:15"]


def test_a_fixed_time_that_the_clocks_repeat_ticks_once():
    assert ticks("30 2 * * *", "2030-10-26T12:00", 2, "Europe/Berlin", "%d %H:%M%z") == [
        "27 02:30+0200",
        "28 02:30+0100",
    ]


def test_a_wildcard_keeps_its_pace_through_both_changes():
    assert ticks("*/30 * * * *", "2030-03-10T01:00", 3, "America/New_York", "%H:%M") == ["01:30", "03:00", "03:30"]
    repeated = ticks("*/30 * * * *", "2030-11-03T00:45", 5, "America/New_York", "%H:%M")
    assert repeated == ["01:00", "01:30", "01:00", "01:30", "02:00"]


def test_every_mistake_is_reported_at_its_line():
    mistakes = {
        "name: a, cron: '* * * * * *'": "five fields",
        "name: b, cron: '60 * * * *'": "the minute '60' must be 0 to 59",
        "name: c, cron: '0 0 30 2 *'": "never ticks",
        "name: d, cron: '0 0 * * fri#6'": "must be 1 to 5",
        "name: e, cron: '*/90 * * * *'": "must be 1 to 60",
        "name: f, cron: '? 0 * * *'": "is not *",
        "name: g, cron: '@daily', timezone: Europe/Berln": "did you mean 'Europe/Berlin'",
        "name: h, cron: '@daily', timezone: ../zone": "not a time zone",
        "name: i, cron: '@daily', attributes: {delay: soon}": "not a duration",
        "name: a, cron: '@daily'": "another schedule is named 'a'",
    }
    with pytest.raises(JorelError) as error:
        parse_config(HEAD + "schedules:\n" + "".join(f"- {{{each}}}\n" for each in mistakes))
    for number, (line, reason) in enumerate(zip(str(error.value).split("\n"), mistakes.values(), strict=True), 5):
        assert line.startswith(f"config:{number}: ") and reason in line


def test_ticks_run_in_a_config_test_while_something_else_waits():
    config = parse_config(f"""{HEAD}
schedules: [{{name: slow, cron: '@hourly', data: tick, attributes: {{delay: 90m}}}}]
tests:
  - name: ticks stop with the last other message
    send: [{{data: other, attributes: {{delay: 150m}}}}]
    expect: [{{data: other}}, {{data: tick}}, {{data: tick}}]
  - name: a tick that is not expected fails
    send: [{{data: other, attributes: {{delay: 61m}}}}]
    expect: [{{data: other}}]
""")
    assert run_test(config, 0) == []
    [line] = run_test(config, 1)
    assert line.startswith("not expected: an output at 2h30m")


def test_a_config_test_can_expect_a_tick_alone():
    config = parse_config(f"""{HEAD}
schedules: [{{name: report, cron: '0 9 * * *', timezone: Europe/Berlin, data: {{n: 1}}}}]
tests: [{{name: nine in Berlin, expect: [{{at: 8h, data: {{n: 1}}}}]}}]
""")
    assert run_test(config, 0) == []
