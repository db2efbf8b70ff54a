"""A route's rate limit. Its one piece of state, for the route or for each value, is when the next message may go."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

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

    @property
    def horizon(self) -> int:
        """A wait longer than this was set under a slower limit, or by a clock that has since gone back."""
        return self.per + _STALE

    def time_for(self, messages: int) -> int:
        return math.ceil(messages * self.per / self.count)

    def take(self, wanted: int, next_send: int, now: int, ahead: int = 0) -> tuple[int, int]:
        """How many may go by `ahead` from now, and the new state."""
        start = now if next_send > now + self.horizon else max(next_send, now - _SAVED_UP)
        allowed = min(wanted, max(0, (now + ahead - start) * self.count // self.per + 1))
        return allowed, start + self.time_for(allowed)


class Asker(NamedTuple):
    """A due message on a route whose limit applies to each value."""

    group: int  # its value
    line: Hashable  # shared by the messages that must go in order, or None
    must_wait: bool  # whatever its value's allowance
    is_free: bool  # it will not be sent, and so needs no allowance


class Turn(Enum):
    GOES = auto()
    WAITS = auto()  # for its value
    FOLLOWS = auto()  # an earlier message of its line waits


def take_turns(in_due_order: Iterable[Asker], allowed: Mapping[int, int]) -> Iterator[Turn]:
    """No message passes one of its value that waits. One that only follows holds up nothing but its line."""
    left, stopped = dict(allowed), set()
    for group, line, must_wait, is_free in in_due_order:
        if line is not None and line in stopped:
            yield Turn.FOLLOWS
        elif is_free or (left[group] and not must_wait):
            left[group] -= not is_free
            yield Turn.GOES
        else:
            left[group] = 0
            stopped.add(line)
            yield Turn.WAITS
