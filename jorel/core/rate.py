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

    def allows(self, next_send: int, now: int) -> int:
        return max(0, (now - self._start(next_send, now)) * self.count // self.per + 1)

    def next_send(self, next_send: int, now: int, taken: int) -> int:
        return self._start(next_send, now) + math.ceil(taken * self.per / self.count)

    def _start(self, next_send: int, now: int) -> int:
        # A time further off than a period was set under a slower limit.
        return now if next_send > now + self.per + _STALE else max(next_send, now - _SAVED_UP)
