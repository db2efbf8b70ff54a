"""Cutting time into the periods of `fixed` and `periodic` windows, with no gap and no overlap."""

from datetime import tzinfo
from functools import lru_cache

from jorel.core.zones import A_MONDAY, stretch_at


def period_at(instant: int, size: int, zone: tzinfo | None) -> tuple[int, int]:
    """The start and end of the period that holds the instant. They align to the Unix epoch, or to the zone's clock."""
    if zone is None:
        start = instant - instant % size
        return start, start + size
    return _local_period(_step_back(instant, size, zone), size, zone)


@lru_cache(maxsize=4096)
def _local_period(instant: int, size: int, zone: tzinfo) -> tuple[int, int]:
    start, end = instant, _step_on(instant, size, zone)
    while not _is_boundary(start, size, zone):
        start = _step_back(start - 1, size, zone)
    while not _is_boundary(end, size, zone):
        end = _step_on(end, size, zone)
    return start, end


def _step_back(instant: int, size: int, zone: tzinfo) -> int:
    """The latest time, up to this one, at which a period may start."""
    since, _, offset = stretch_at(instant, zone)
    return max(since, instant - (instant + offset - A_MONDAY) % size)


def _step_on(instant: int, size: int, zone: tzinfo) -> int:
    """The first time after this one at which a period may start."""
    _, until, offset = stretch_at(instant, zone)
    return min(until, instant + size - (instant + offset - A_MONDAY) % size)


def _is_boundary(instant: int, size: int, zone: tzinfo) -> bool:
    """Whether the clock enters another period here, or goes back far enough to show a whole period again."""
    before, after = (each + stretch_at(each, zone)[2] - A_MONDAY for each in (instant - 1, instant))
    return before // size != after // size or (after <= before and before + 1 - after >= size)
