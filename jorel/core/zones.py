"""Time zones by name."""

import re
from datetime import tzinfo
from difflib import get_close_matches
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones


def zone_named(name: str) -> tzinfo:
    """Raises ValueError."""
    try:
        if name != "localtime":  # which replicas need not agree on
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    raise ValueError(f"{name!r} is not a time zone: {_hint(name)}")


def _hint(name: str) -> str:
    """A name that is only somewhat alike, as EST is to PST, has another offset. So a hint must be very near."""
    zones = sorted(available_timezones() - {"localtime"})
    advice = "write one such as Europe/Berlin"
    if offset := re.fullmatch(r"(?:GMT|UTC)? ?([+-]\d\d?)(?::?00)?", name, re.IGNORECASE):
        fixed = f"Etc/GMT{-int(offset[1]):+}"
        return f"{advice}, or {fixed!r} for that offset all year (its sign is reversed)" if fixed in zones else advice
    by_spelling = {spelling.lower(): zone for zone in zones for spelling in (zone, zone.rpartition("/")[2])}
    near = get_close_matches(name.lower().replace(" ", "_"), by_spelling, 1, 0.9)
    return f"did you mean {by_spelling[near[0]]!r}?" if near and not re.search(r"\d", name) else advice
