"""Sleeping until something is due, and keeping the beat.

A transaction costs much the same for one message as for fifty. So a loop that follows traffic acts at most once a
beat. It does not wait for a beat to begin, so a lone message still goes at its time.
"""

import asyncio
from collections.abc import Callable

from jorel.core.times import MILLISECOND
from jorel.store.db.clock import STEP, elapsed

BEAT = 20 * MILLISECOND


class Alarm:
    """Rings at the earliest time that it has been set to since it last rang, by the database's clock."""

    def __init__(self, now: Callable[[], int], phase: int | None = None) -> None:
        """With a `phase` it rings at most once a beat, and its beats begin that much after the process's."""
        self._now, self._phase = now, phase
        self._at: int | None = None
        self._quiet_until = 0  # by `elapsed`, since the database's clock can be set back
        self._changed = asyncio.Event()

    def set(self, at: int | None) -> None:
        if at is not None and (self._at is None or at < self._at):
            rings_anyway = self._at is not None and self._at - self._now() <= self._quiet_until - elapsed()
            self._at = at
            if not rings_anyway:
                self._changed.set()

    def snooze(self, duration: int) -> None:
        """Keeps it from ringing for this long, in place of any earlier snooze or the rest of the beat."""
        self._quiet_until = elapsed() + duration
        self._changed.set()

    async def next_beat(self) -> None:
        self.snooze(beat_of(now := elapsed()) + BEAT - now)
        self.set(0)
        await self.wait()

    async def wait(self) -> int:
        """Returns the time that it was set to. It rings at once if the clock goes back, as that may be wrong."""
        seen = self._now()
        while True:
            before, seen = seen, self._now()
            if seen < before - STEP:
                self.set(seen)
            self._changed.clear()
            if self._at is None:
                await self._changed.wait()
            elif (remaining := max(self._at - seen, self._quiet_until - elapsed())) > 0:
                # The loop's timers count whole milliseconds, and the database's clock may be stepped meanwhile.
                timer = asyncio.get_running_loop().call_later(min(-(-remaining // 1000) / 1000, 1.0), self._changed.set)
                await self._changed.wait()
                timer.cancel()
            else:
                at, self._at = self._at, None
                if self._phase is not None:
                    self._quiet_until = beat_of(elapsed() - self._phase) + BEAT + self._phase
                return at


def beat_of(instant: int) -> int:
    """The start of the beat that an instant of `elapsed` lies in."""
    return instant - instant % BEAT
