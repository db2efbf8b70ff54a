"""A route's rate limit. Its one piece of state is the time at which the next message may go."""

import math
from dataclasses import dataclass

from jorel.core.times import MILLISECOND, SECOND

# Allowance that went unused for longer than this is gone, so a backlog never leaves in a burst.
_SAVED_UP = 50 * MILLISECOND
# A claim reads the clock before it waits for the lane's lock, so its now can be this far behind the last claim's.
_STALE = 10 * SECOND


@dataclass(frozen=True)
class Rate:
    count: int
    per: int

    @property
    def burst(self) -> int:
        """The most that may go at one instant."""
        return _SAVED_UP * self.count // self.per + 1

    def time_for(self, messages: int) -> int:
        return math.ceil(messages * self.per / self.count)

    def take(self, wanted: int, next_send: int, now: int, ahead: int = 0) -> tuple[int, int]:
        """How many may go by `ahead` from now, and the new state."""
        # A time further off than a period was set under a slower limit, or by a clock that has since gone back.
        start = now if next_send > now + self.per + _STALE else max(next_send, now - _SAVED_UP)
        allowed = min(wanted, max(0, (now + ahead - start) * self.count // self.per + 1))
        return allowed, start + self.time_for(allowed)
