"""Sleeping until something is due, and keeping the beat.

A transaction costs much the same for one message as for fifty. So on a busy replica, what falls due waits for up to
`BEAT` for more to join it. Then a beat begins, in which every loop that has work does it once. A beat also takes what
falls due just after it (`core/looking_ahead.py`). On a quiet replica a beat begins as soon as anything is due, so a
lone message goes at its time.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from jorel.core.looking_ahead import FAR, NEAR
from jorel.core.times import MILLISECOND
from jorel.store.db.clock import STEP, elapsed

BEAT = 21 * MILLISECOND
RESTED_AFTER = FAR * 94 // 100  # a loop that looks ahead has no need to wait for longer between two rounds
_BUSY_BEATS, _BUSY_WITHIN = 4, 500 * MILLISECOND


class Beat:
    """One replica's. Its times are by `elapsed`, since the database's clock can be set back."""

    def __init__(self) -> None:
        self.waiting: set[Alarm] = set()
        self._recent = deque([-_BUSY_WITHIN] * _BUSY_BEATS, _BUSY_BEATS)

    @property
    def began(self) -> int:
        return self._recent[-1]

    @property
    def is_busy(self) -> bool:
        return self._is_busy(elapsed())

    def next_for(self, instant: int, patience: int) -> int:
        """When a beat must begin for work that is ready then."""
        instant = max(instant, self.began)
        return instant + patience if self._is_busy(instant) else instant

    def begin(self) -> None:
        self._recent.append(elapsed())
        for alarm in self.waiting:
            alarm.hear_beat()

    def _is_busy(self, instant: int) -> bool:
        return instant - self._recent[0] < _BUSY_WITHIN


class Alarm:
    """Rings at the earliest time that it has been set to since it last rang, by the database's clock.

    With a `beat` it rings in the first beat after that time, and begins one if none comes within its `patience`.
    One that `looks_ahead` also rings in a beat that comes just before that time.
    """

    def __init__(self, now: Callable[[], int], beat: Beat | None = None, *, looks_ahead: bool = False) -> None:
        self._now, self._beat, self.patience = now, beat, BEAT
        self._looks_ahead = looks_ahead
        self._at: int | None = None
        self._quiet_until = self._rang = 0
        self._is_hurried = False
        self._changed = asyncio.Event()

    @property
    def ahead(self) -> int:
        """The most by which its loop's work may reach past the present."""
        return FAR if self._looks_ahead and self._beat and self._beat.is_busy else 0

    def set(self, at: int | None) -> None:
        if at is not None and (self._at is None or at < self._at):
            self._at = at
            self._changed.set()

    def clear(self) -> None:
        self._at = None

    def snooze(self, duration: int) -> None:
        """Keeps it from ringing for this long, in place of any earlier snooze."""
        self._quiet_until = elapsed() + duration
        self._changed.set()

    def hurry(self) -> None:
        """Its next ring waits for no snooze and no beat, as while there is a backlog."""
        self._is_hurried = True
        self.snooze(0)

    def hear_beat(self) -> None:
        if self._at is not None and self._at <= self._now() + min(self.ahead, NEAR):
            self._changed.set()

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
            elif (remaining := self._remaining(self._at - seen)) > 0:
                await self._sleep(remaining)
            else:
                at, self._at, self._rang, self._is_hurried = self._at, None, elapsed(), False
                return at

    def _remaining(self, until_due: int) -> int:
        instant, beat = elapsed(), self._beat
        ready = max(instant + until_due, self._quiet_until)
        if not beat or (self._is_hurried and ready <= instant):
            return ready - instant
        self._is_hurried = False
        if self._rang < beat.began and ready <= beat.began + min(self.ahead, NEAR) and self._quiet_until <= instant:
            return 0
        begins = beat.next_for(ready, self.patience)
        if self._looks_ahead:
            begins = min(begins, max(ready, self._rang + RESTED_AFTER))
        if (remaining := begins - instant) <= 0:
            beat.begin()
        return remaining

    async def _sleep(self, duration: int) -> None:
        # The loop's timers count whole milliseconds, and the database's clock may be stepped meanwhile.
        timer = asyncio.get_running_loop().call_later(min(-(-duration // 1000) / 1000, 1.0), self._changed.set)
        waiting = self._beat.waiting if self._beat else set()
        waiting.add(self)
        try:
            await self._changed.wait()
        finally:
            waiting.remove(self)
            timer.cancel()
