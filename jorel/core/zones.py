"""Time zones by name, and what their clocks show."""

import re
from bisect import bisect_left
from datetime import timedelta, tzinfo
from difflib import get_close_matches
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from jorel.core.times import DAY, SECOND, to_datetime

A_MONDAY = 4 * DAY  # the first midnight after the Unix epoch that starts one
_LONGEST_NAME = 60

Stretch = tuple[int, int, int]  # a start, an end, and the zone's offset from UTC between them


@lru_cache(maxsize=1024)  # ZoneInfo itself keeps only eight, and messages can name hundreds
def zone_named(name: str) -> tzinfo:
    """Raises ValueError."""
    try:
        if name != "localtime" and len(name) <= _LONGEST_NAME:  # replicas need not agree on localtime
            return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError, TypeError:  # the last is for a module's name in tzdata
        pass
    raise ValueError(f"{name[:_LONGEST_NAME]!r} is not a time zone: {_hint(name[:_LONGEST_NAME])}")


@lru_cache(maxsize=1024)
def _hint(name: str) -> str:
    """A name that is only somewhat alike, as EST is to PST, has another offset. So a hint must be very near."""
    by_spelling = _zones_by_spelling()
    advice = "write one such as Europe/Berlin"
    if offset := re.fullmatch(r"(?:GMT|UTC)? ?([+-]\d\d?)(?::?00)?", name, re.IGNORECASE):
        fixed = by_spelling.get(f"etc/gmt{-int(offset[1]):+}")
        return f"{advice}, or {fixed!r} for that offset all year (its sign is reversed)" if fixed else advice
    near = get_close_matches(name.lower().replace(" ", "_"), by_spelling, 1, 0.9)
    return f"did you mean {by_spelling[near[0]]!r}?" if near and not re.search(r"\d", name) else advice


@cache
def _zones_by_spelling() -> dict[str, str]:
    zones = sorted(available_timezones() - {"localtime"})
    return {spelling.lower(): zone for zone in zones for spelling in (zone, zone.rpartition("/")[2])}


def offset_at(instant: int, zone: tzinfo) -> int:
    """How far the zone's clocks are ahead of UTC."""
    return (to_datetime(instant).astimezone(zone).utcoffset() or timedelta()) // timedelta.resolution


def stretch_at(instant: int, zone: tzinfo) -> Stretch:
    """Up to a day around the instant, in which the zone's clocks do not change."""
    first, last = _stretches_of(instant // DAY, zone)
    return first if instant < first[1] else last


@lru_cache(maxsize=16_384)
def _stretches_of(day: int, zone: tzinfo) -> tuple[Stretch, Stretch]:
    """Clocks change on a whole second, and at most once in a day of UTC."""
    start, end = day * DAY, (day + 1) * DAY
    before, after = offset_at(start, zone), offset_at(end, zone)
    change = end
    if before != after:
        seconds = range(start, end, SECOND)
        change = start + SECOND * bisect_left(seconds, True, key=lambda each: offset_at(each, zone) != before)
    return (start, change, before), (change, end, after)
