"""Durations and instants as people write them. Results are microseconds."""

import math
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache

from jorel.core.time_spellings import DECIMAL, minute_and_seconds, seconds_in

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
TEN_YEARS = 3653 * DAY

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MAX_LENGTH = 100
_LAST_PLACE: list[int] = [SECOND // 10**decimals for decimals in range(7)]  # what the last digit is worth
_SECONDS = re.compile(rf"[+-]?{DECIMAL}(?:[eE][+-]?\d{{1,3}})?", re.ASCII)


@lru_cache(maxsize=4096)
def parse_duration(text: str) -> int:
    """Seconds (`1.5`), units (`1h30m`), ISO 8601 (`PT5M`) or a clock (`01:30:00`), rounded up."""
    text = _trimmed(text)
    duration = _from_seconds(text)
    return math.ceil(seconds_in(text) * SECOND) if duration is None else duration


def parse_setting(text: str) -> int:
    """A duration in a config, a test or a command. Its error quotes the text."""
    try:
        duration = parse_duration(text)
    except ValueError as error:
        raise ValueError(f"{text[:60]!r} {error}") from None
    if not 0 <= duration <= TEN_YEARS:
        raise ValueError(f"{text!r} must be between zero and 10 years")
    return duration


@lru_cache(maxsize=4096)
def parse_instant(text: str, round_down: bool = False) -> int:
    """A date and time with an offset, or Unix seconds.

    A due time is rounded up, so that nothing is early. An event's is rounded down, so that it stays in its window.
    """
    text = _trimmed(text)
    if (instant := _from_seconds(text, round_down)) is not None:
        return instant
    minute, seconds = minute_and_seconds(text)
    since_minute = _from_seconds(seconds, round_down)
    assert since_minute is not None
    return from_datetime(minute) + since_minute


def parse_due(text: str, since: int) -> int:
    """A duration after `since`, or an instant."""
    try:
        return since + parse_duration(text)
    except ValueError:
        if not re.search(r"\d{4}", text):  # with no year it is no instant, so the duration's reason fits best
            raise
    return parse_instant(text)


def is_number(text: str) -> bool:
    return bool(_SECONDS.fullmatch(text.strip()))


def is_in_1970(instant: int) -> bool:
    """Where a duration lands if it is taken for a Unix time, and so does a Unix time taken for milliseconds."""
    return 0 < instant < 365 * DAY


def _trimmed(text: str) -> str:
    text = text.strip()
    if not text:
        raise ValueError("is empty")
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"is over {_MAX_LENGTH} characters long")
    return text


def _from_seconds(number: str, round_down: bool = False) -> int | None:
    """None if it is not a number."""
    whole, _, fraction = number.partition(".")
    if len(fraction) <= 6 and (digits := whole + fraction).isdigit() and digits.isascii():
        return int(digits) * _LAST_PLACE[len(fraction)]  # the usual case, at a tenth of the cost of a Fraction
    if not _SECONDS.fullmatch(number):
        return None
    exact = Fraction(number) * SECOND
    return math.floor(exact) if round_down else math.ceil(exact)


def from_datetime(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta.resolution


def to_datetime(instant: int) -> datetime:
    return EPOCH + timedelta(microseconds=instant)


def format_instant(instant: int) -> str:
    """RFC 3339 in UTC, with 0, 3 or 6 decimals."""
    precision = "microseconds" if instant % MILLISECOND else "milliseconds" if instant % SECOND else "seconds"
    return to_datetime(instant).isoformat(timespec=precision).replace("+00:00", "Z")


def format_duration(duration: int) -> str:
    if duration < 0:
        return "-" + format_duration(-duration)
    text = ""
    for unit, length in (("d", DAY), ("h", HOUR), ("m", MINUTE)):
        count, duration = divmod(duration, length)
        text += f"{count}{unit}" if count else ""
    return text if text and not duration else text + f"{duration / SECOND:.6f}".rstrip("0").rstrip(".") + "s"
