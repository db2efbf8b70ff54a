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
        ("months or years", ["P1M", "P1Y"]),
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
    ("cause", "texts"),
    [
        ("has no offset", ["2030-01-01T00:00:00", "2030-01-01 00:00"]),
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
