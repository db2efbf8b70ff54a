"""Resting from a stream between two batches.

Steady traffic comes as many small responses, and waking for each costs more than reading them one after another. So
while batches are taken at short intervals, the stream is left unread until just before the next one.
"""

import math
import time

from jorel.core.envelope import Envelope
from jorel.core.gathering import shows_backlog
from jorel.core.times import SECOND

_LONGEST_INTERVAL = 0.06
_TO_READ = 0.006  # what came during a rest
_FRESH = 0.15  # older input may mean that the time between the rests is too short


class Rests:
    def __init__(self) -> None:
        self._taken = self._until = -math.inf

    def note_taken(self, messages: list[Envelope], *, had_waited: bool) -> None:
        """`had_waited` says that the messages were there before they were asked for."""
        now = time.monotonic()
        interval, self._taken = now - self._taken, now
        is_fresh = abs(time.time() - messages[-1].publish_time / SECOND) < _FRESH
        # A batch that is taken during a rest lacks what came meanwhile, which must not wait through a second one.
        is_steady = had_waited and self._until < now and interval < _LONGEST_INTERVAL
        self._until = now + interval - _TO_READ if is_steady and is_fresh and not shows_backlog(messages) else now

    @property
    def seconds_left(self) -> float:
        return max(self._until - time.monotonic(), 0)
