"""Durations and instants as people write them. Results are microseconds, rounded up so that nothing is early."""

import math
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache

MILLISECOND = 1_000
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
TEN_YEARS = 3653 * DAY

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MAX_LENGTH = 100
_UNITS: dict[str, int | Fraction] = {
    "ns": Fraction(1, 1000),
    "us": 1,
    "\N{MICRO SIGN}s": 1,
    "ms": MILLISECOND,
    "s": SECOND,
    "m": MINUTE,
    "h": HOUR,
    "d": DAY,
    "w": 7 * DAY,
}
_DECIMAL = r"(?:\d+(?:\.\d*)?|\.\d+)"
_SECONDS = re.compile(rf"[+-]?{_DECIMAL}(?:[eE][+-]?\d{{1,3}})?", re.ASCII)
_TERM = re.compile(rf"({_DECIMAL}) *({'|'.join(_UNITS)}) *", re.ASCII)
_TERMS = re.compile(rf"[+-]?(?:{_TERM.pattern})+", re.ASCII)
_ISO_PART = rf"(?:([+-]?{_DECIMAL}){{}})?"
_ISO = re.compile(
    rf"[+-]?P(?=.){''.join(map(_ISO_PART.format, 'WD'))}(?:T(?=.){''.join(map(_ISO_PART.format, 'HMS'))})?",
    re.ASCII | re.IGNORECASE,
)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d)(?::([0-5]\d|60)(\.\d+)?)? ?([Zz]|[+-]\d\d(?::?\d\d)?)?", re.ASCII
)


@lru_cache(maxsize=4096)
def parse_duration(text: str) -> int:
    """Seconds (`1.5`), units (`1h30m`) or ISO 8601 (`PT5M`)."""
    text = _trimmed(text)
    if _SECONDS.fullmatch(text):
        return _from_seconds(text)
    if _TERMS.fullmatch(text):
        total = sum(Fraction(number) * _UNITS[unit] for number, unit in _TERM.findall(text))
    elif iso := _ISO.fullmatch(text):
        total = sum(Fraction(number) * _UNITS[unit] for number, unit in zip(iso.groups("0"), "wdhms", strict=True))
    elif re.fullmatch(r"[+-]?\d+,\d+", text):
        raise ValueError("has a comma: write a decimal point, and no thousands separator")
    elif re.match(r"\d{4}-\d\d-\d\d", text):
        raise ValueError("is a date, not a duration: a date belongs in deliver-at")
    elif re.match(r"P\d+[YM]", text):
        raise ValueError("counts months or years, which vary in length: write days, or PT5M for minutes")
    else:
        raise ValueError("is not a duration: write seconds (90, 1.5), units (500ms, 1h30m, 2d) or ISO 8601 (PT5M)")
    return math.ceil(-total if text[0] == "-" else total)


@lru_cache(maxsize=4096)
def parse_instant(text: str) -> int:
    """RFC 3339 with an offset, or Unix seconds."""
    text = _trimmed(text)
    if _SECONDS.fullmatch(text):
        return _from_seconds(text)
    if not (parts := _RFC_3339.fullmatch(text)):
        raise ValueError("is not a time: write RFC 3339 with an offset (2030-01-31T09:00:00Z), or Unix seconds")
    day, minute, second, fraction, offset = parts.groups("")
    if not offset:
        raise ValueError("has no offset, so its time zone is unknown: end it with Z or an offset such as +01:00")
    try:
        start = datetime.fromisoformat(f"{day}T{minute}{offset.upper()}")
    except ValueError as error:
        raise ValueError(f"is not a real time: {error}") from None
    return from_datetime(start) + _from_seconds(second + fraction or "0")


def _trimmed(text: str) -> str:
    text = text.strip()
    if not text:
        raise ValueError("is empty")
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"is over {_MAX_LENGTH} characters long")
    return text


def _from_seconds(number: str) -> int:
    whole, _, fraction = number.partition(".")
    if len(fraction) <= 6 and (digits := whole + fraction.ljust(6, "0")).isdigit():
        return int(digits)  # the usual case, at a tenth of the cost of a Fraction
    return math.ceil(Fraction(number) * SECOND)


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
    for unit in "dhm":
        count, duration = divmod(duration, _UNITS[unit].numerator)
        text += f"{count}{unit}" if count else ""
    return text if text and not duration else text + f"{duration / SECOND:.6f}".rstrip("0").rstrip(".") + "s"
