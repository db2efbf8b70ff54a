"""Parking a backlog that falls due at once takes many claims. Every other one looks past it, for the other values."""

from collections import Counter
from typing import NamedTuple

from jorel.store.outbox.due import Search
from jorel.store.outbox.gate import Gated

_PARKED_AT_ONCE = 1_000
_LEAST_SHARE = 1 / 16  # of the rows that a claim refused, for a value to be of the crowd


class Crowd(NamedTuple):
    """What one claim of a lane tells the next."""

    groups: frozenset[int] = frozenset()  # its values
    passed: int = 0  # the other values' rows that fell due before this have been seen to
    is_skipped: bool = False

    def direct(self, search: Search) -> None:
        if self.is_skipped:
            search.since, search.skipped = max(search.since, self.passed), self.groups
        else:
            search.rows = max(search.rows, _PARKED_AT_ONCE)


def crowd_after(gated: Gated, before: Crowd | None) -> Crowd | None:
    search, crowd = gated.search, before or Crowd()
    if crowd.is_skipped:
        passed = search.since if gated.leaves_rows else search.more or search.watermark
        return Crowd(crowd.groups, passed)
    if search.more is None or 2 * gated.parked <= len(search.seen or search.found):
        return None
    refused = Counter(gated.queued.values())
    groups = crowd.groups | {group for group, count in refused.items() if count >= _LEAST_SHARE * refused.total()}
    return Crowd(groups, crowd.passed, bool(groups))
