"""How the main languages print durations and instants. A spelling that leaves any doubt raises ValueError."""

import re
from datetime import datetime
from fractions import Fraction

DECIMAL = r"(?:\d+(?:\.\d*)?|\.\d+)"

_SECONDS_IN: dict[str, int | Fraction] = {
    "ns": Fraction(1, 10**9),
    **dict.fromkeys(["us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"], Fraction(1, 10**6)),
    **dict.fromkeys(["ms", "millisecond", "milliseconds"], Fraction(1, 1000)),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["w", "week", "weeks"], 7 * 86_400),
    # These vary in length, so only a count of zero is taken.
    **dict.fromkeys(["mon", "mons", "month", "months", "year", "years"], 0),
}
_TERM = re.compile(rf"({DECIMAL}) *({'|'.join(sorted(_SECONDS_IN, key=len, reverse=True))})", re.ASCII)
_TERMS = re.compile(rf"[+-]?{_TERM.pattern}(?:(?:,? and |, | *){_TERM.pattern})*", re.ASCII)
_ISO_PART = rf"(?:([+-]?{DECIMAL}){{}})?"
_ISO = re.compile(
    rf"[+-]?P(?=.){''.join(map(_ISO_PART.format, 'YMWD'))}(?:T(?=.){''.join(map(_ISO_PART.format, 'HMS'))})?",
    re.ASCII | re.IGNORECASE,
)
_ISO_UNITS = ("year", "month", "w", "d", "h", "m", "s")
# Python and Postgres put `1 day` first, with a sign of its own. .NET puts `1.` or `1:` after the sign.
_CLOCK = re.compile(r"(?:([+-]?\d+) days?,? )?([+-]?)(?:(\d+)[.:])?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)


def seconds_in(text: str) -> Fraction:
    """The exact length of any duration but a bare number."""
    if clock := _CLOCK.fullmatch(text):
        own_days, sign, *counts = clock.groups("0")
        rest = _total(list(zip(counts, "dhms", strict=True)))
        return _total([(own_days, "d")]) + (-rest if sign == "-" else rest)
    if _TERMS.fullmatch(text):
        total = _total(_TERM.findall(text))
    elif iso := _ISO.fullmatch(text):
        total = _total([(count, unit) for count, unit in zip(iso.groups(), _ISO_UNITS, strict=True) if count])
    elif re.fullmatch(r"[+-]?\d+,\d+", text):
        raise ValueError("has a comma: write a decimal point, and no thousands separator")
    elif re.fullmatch(r"\d+:\d\d", text):
        raise ValueError("could start with hours or minutes: write units (1h30m), or all three parts (01:30:00)")
    elif re.match(r"\d{4}-\d\d-\d\d", text):
        raise ValueError("is a date, not a duration: a date belongs in deliver-at")
    else:
        _total(_TERM.findall(text))  # raises the better reason for `1 mon 02:00:00`
        raise ValueError("is not a duration: write seconds (90, 1.5), units (500ms, 1h30m, 2d) or ISO 8601 (PT5M)")
    return -total if text[0] == "-" else total


def _total(terms: list[tuple[str, str]]) -> Fraction:
    if any(not _SECONDS_IN[unit] and Fraction(count) for count, unit in terms):
        raise ValueError("counts months or years, which vary in length: write days, or PT5M for minutes")
    return sum((Fraction(count) * _SECONDS_IN[unit] for count, unit in terms), Fraction())


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# CST, IST, BST, PST and others stand for several offsets, so they are left out.
_ZONES_AT = {
    "-07": "MST PDT",
    "-06": "MDT",
    "-05": "EST",
    "-04": "EDT",
    "+00": "Z UT UTC GMT WET",
    "+01": "CET WEST",
    "+02": "CEST EET",
    "+03": "EEST",
    "+09": "JST KST",
    "+10": "AEST",
    "+11": "AEDT",
}
_OFFSET_OF = {zone: offset for offset, zones in _ZONES_AT.items() for zone in zones.split()}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun),? )?"
_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>\d\d)", r"(?P<day>\d\d?)"
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})"
_SECOND = r"(?P<second>(?:[0-5]\d|60)(?:[.,]\d+)?)"
_TIME = rf"(?P<hour>\d\d?):(?P<minute>\d\d)(?::{_SECOND})?"
_ZONE = r"(?: ?(?P<zone>(?![ap]m)[a-z]{1,5}))?(?: ?(?P<offset>[+-]\d\d(?::?\d\d){0,2}))?"
# After an offset, Go adds the zone's name and its monotonic clock, Java `[Europe/Berlin]` and JavaScript `(its name)`.
_REMARKS = r"(?(offset)(?: (?![ap]m\b)[a-z]{1,5}| [+-]\d{2,4})?(?: m=[+-][\d.]+)?(?: \(.+\))?)(?:\[[^\]]+\])*"
_INSTANTS = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}-{_MONTH}-{_DAY}[T ]{_TIME}{_ZONE}{_REMARKS}",
        rf"{_YEAR}{_MONTH}(?P<day>\d\d)T(?P<hour>\d\d)(?P<minute>\d\d){_SECOND}?{_ZONE}",
        rf"{_WEEKDAY}{_DAY} {_MONTH_NAME} {_YEAR} {_TIME}{_ZONE}{_REMARKS}",  # HTTP, email and Rails
        rf"{_WEEKDAY}{_MONTH_NAME} {_DAY} {_YEAR} {_TIME}{_ZONE}{_REMARKS}",  # JavaScript's Date
        rf"{_WEEKDAY}{_MONTH_NAME}  ?{_DAY} {_TIME}{_ZONE} {_YEAR}",  # Java's Date, and the date command
        rf"{_DAY}\.{_MONTH}\.{_YEAR} {_TIME}{_ZONE}",  # .NET in much of Europe
    )
]


def minute_and_seconds(text: str) -> tuple[datetime, str]:
    """Any instant but a bare number. Its seconds stay text, since they may be finer than a datetime holds."""
    for pattern in _INSTANTS:
        if parts := pattern.fullmatch(text):
            break
    else:
        doubt = " that says whether the day or the month is first" if re.match(r"\d\d?/\d\d?/", text) else ""
        raise ValueError(f"is not a time{doubt}: write RFC 3339 with an offset (2030-01-31T09:00:00Z), or Unix seconds")
    year, month, day, hour, minute, second, zone, offset = parts.group(
        "year", "month", "day", "hour", "minute", "second", "zone", "offset"
    )
    if not (offset := offset or _OFFSET_OF.get(zone and zone.upper())):
        cause = f"names {zone}, which does not fix an offset" if zone else "has no offset, so its time zone is unknown"
        raise ValueError(f"{cause}: end it with Z or an offset such as +01:00")
    if not month.isdigit():
        month = f"{_MONTHS.index(month.lower()) + 1:02}"
    try:
        start = datetime.fromisoformat(f"{year}-{month}-{day.zfill(2)}T{hour.zfill(2)}:{minute}{offset}")
    except ValueError as error:
        raise ValueError(f"is not a real time: {error}") from None
    return start, second.replace(",", ".") if second else "0"
