import contextlib
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jorel.core.times import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    TEN_YEARS,
    format_duration,
    format_instant,
    parse_duration,
    parse_instant,
)

NEW_YEAR = 1_893_456_000 * SECOND  # 2030-01-01T00:00:00Z


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (0, ["0", "-0", "0.0", "0s", "PT0S", "0e5"]),
        (
            90 * SECOND,
            ["90", "+90", " 90\n", "090", "90.", "9e1", "9.0E+1", "90s", "1m30s", "1m 30s", "1.5m", "PT1M30S"],
        ),
        (SECOND // 2, [".5", "0.5", "500ms", "500 ms", "500000us", "500000\N{MICRO SIGN}s", "PT0.5S", "pt0.5s"]),
        (10, ["1e-05", "0.00001", "10000ns"]),
        (1, ["1e-9", "1ns", "0.0000001", "1e-999"]),  # rounded up, so never early
        (HOUR + 30 * MINUTE, ["1h30m", "1h30m0s", "1.5h", "PT90M"]),
        (14 * DAY, ["14d", "2w", "P14D", "P2W", "P13DT24H"]),
        (-90 * SECOND, ["-90", "-1m30s", "-PT1M30S", "PT-1M-30S"]),
        (-90 * SECOND, ["-00:01:30", "-1 day, 23:58:30", "-1 days +23:58:30"]),  # .NET, Python, Postgres
        (20 * MINUTE, ["P0Y0M0DT0H20M0S", "00:20:00", "0:20:00", "20 minutes", "0 days 00:20:00", "20min"]),
        (20 * MINUTE, ["0 years 0 mons 0 days 0 hours 20 mins 0.0 secs", "1200000000\N{GREEK SMALL LETTER MU}s"]),
        (26 * HOUR + SECOND // 2, ["1.02:00:00.5000000", "1 day, 2:00:00.500000", "1 day 02:00:00.5", "26:00:00.5"]),
        (26 * HOUR + MINUTE, ["1 day, 2 hours, and 1 minute", "26 hours and 1 minute", "1:2:01:00"]),
        (22 * HOUR, ["1 day -02:00:00"]),
        (3 * DAY, ["3 days", "3 days, 0:00:00", "3.00:00:00"]),
    ],
)
def test_every_spelling_of_a_duration_means_the_same(expected, spellings):
    assert {text: parse_duration(text) for text in spellings} == dict.fromkeys(spellings, expected)


@pytest.mark.parametrize(
    ("cause", "texts"),
    [
        ("is empty", ["", "  "]),
        ("comma", ["1,5", "1,000"]),
        ("belongs in deliver-at", ["2030-01-01T00:00:00Z"]),
        ("months or years", ["P1M", "P1Y", "P0Y1M0D", "-P1M", "1 mon", "1 year 2 mons 3 days", "2 months"]),
        ("hours or minutes", ["12:30"]),
        ("over 100 characters", ["9" * 101]),
        (
            "is not a duration",
            ["nan", "inf", "0x10", "1_000", "1h30", "5M", "P", "PT", "--5", "1e9999", "\u0665", "5\0"],
        ),
    ],
)
def test_an_unreadable_duration_names_its_cause(cause, texts):
    for text in texts:
        with pytest.raises(ValueError, match=cause):
            parse_duration(text)


def test_every_spelling_of_an_instant_means_the_same():
    spellings = ["2030-01-01T00:00:00Z", "2030-01-01t00:00:00.000000000z", " 2030-01-01 05:45:00+05:45 "]
    spellings += ["2029-12-31T16:00:00-0800", "2030-01-01T01:00+01", "2029-12-31T23:59:60Z"]
    spellings += ["1893456000", "1893456000.0", "1.893456e9"]
    assert {text: parse_instant(text) for text in spellings} == dict.fromkeys(spellings, NEW_YEAR)
    assert parse_instant("2030-01-01T00:00:00.000000001Z") == NEW_YEAR + 1


@pytest.mark.parametrize(
    "text",
    [
        "2030-01-01 00:00:00 +0000 UTC",  # Go
        "2029-12-31 18:00:00 -0600 CST m=+0.000012345",
        "2030-01-01 05:45:00 +0545 +0545",
        "2030-01-01T02:00+02:00[Europe/Helsinki]",  # Java and Temporal
        "2030-01-01T00:00Z[UTC][u-ca=iso8601]",
        "Tue Jan 01 00:00:00 UTC 2030",
        "Tue Jan 01 01:00:00 CET 2030",
        "Tue Jan 01 02:00:00 GMT+02:00 2030",
        "Tue Jan  1 00:00:00 UTC 2030",  # date
        "20300101T000000Z",
        "2030-01-01T01:00:00.0000000+01:00",  # .NET
        "01.01.2030 01:00:00 +01:00",
        "Tue, 01 Jan 2030 00:00:00 GMT",
        "2030-01-01 00:00:00 UTC",  # Ruby
        "2030-01-01 09:00:00 +0900",
        "Tue, 01 Jan 2030 00:00:00.000000000 UTC +00:00",
        "Mon Dec 31 2029 16:00:00 GMT-0800 (Pacific Standard Time)",  # JavaScript
        "Tue Jan 01 2030 01:00:00 GMT+0100 (Mitteleuropäische Normalzeit)",
        "2030-01-01 00:00:30+00:00:30",  # Python
        "2029-12-31 21:00:00-03",  # Postgres
    ],
)
def test_an_instant_reads_as_each_language_prints_it(text):
    assert parse_instant(text) == NEW_YEAR


@given(st.timedeltas(timedelta(days=-4000), timedelta(days=4000)))
def test_a_duration_reads_as_python_prints_it(length):
    assert parse_duration(str(length)) == length // timedelta.resolution


@pytest.mark.parametrize(
    ("cause", "texts"),
    [
        ("has no offset", ["2030-01-01T00:00:00", "2030-01-01 00:00", "Tue Jan  1 00:00:00 2030"]),
        ("has no offset", ["2030-01-01T00:00[Europe/Berlin]"]),
        ("does not fix an offset", ["Tue Jan 01 00:00:00 CST 2030", "2030-01-01 00:00:00 IST"]),
        ("day or the month", ["1/2/2030 9:00:00 AM +01:00"]),
        ("is not a time", ["2030-01-01 09:00:00 PM +01:00", "2030-01-01 09:00:00 UTC+2"]),
        ("not a real time", ["2030-02-30T00:00:00Z", "2030-01-01T25:00:00Z", "2030-01-01T00:00:00+25:00"]),
        ("is not a time", ["2030-01-01", "01/02/2030 10:00", "tomorrow", "5m"]),
    ],
)
def test_an_unreadable_instant_names_its_cause(cause, texts):
    for text in texts:
        with pytest.raises(ValueError, match=cause):
            parse_instant(text)


@given(st.decimals(-(10**9), 10**9, places=9))
def test_seconds_are_rounded_up_by_less_than_a_microsecond(seconds):
    assert 0 <= Decimal(parse_duration(str(seconds))) - seconds * SECOND < 1


@given(st.datetimes(datetime(1971, 1, 1), datetime(2200, 1, 1)), st.integers(-14 * 60, 14 * 60))
def test_an_instant_reads_the_same_in_any_zone_and_as_it_is_printed(naive, offset):
    moment = naive.replace(tzinfo=UTC)
    instant = parse_instant(moment.astimezone(timezone(timedelta(minutes=offset))).isoformat())
    assert instant == int(moment.replace(microsecond=0).timestamp()) * SECOND + moment.microsecond
    assert parse_instant(format_instant(instant)) == instant


@given(st.integers(-TEN_YEARS, TEN_YEARS))
def test_a_printed_duration_reads_back(duration):
    assert parse_duration(format_duration(duration)) == duration


@given(st.text() | st.text("0123456789+-.:eEPTZDHMSWdhmsw ", max_size=30))
def test_any_text_gives_a_whole_number_or_a_reason(text):
    for parse in (parse_duration, parse_instant):
        with contextlib.suppress(ValueError):
            assert type(parse(text)) is int
