"""Sleeping until something is due."""

import asyncio
import time
from collections.abc import Callable

from jorel.store.db.clock import STEP


class Alarm:
    """Rings at the earliest time that it has been set to since it last rang, by the database's clock."""

    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._at: int | None = None
        self._quiet_until = 0  # by the monotonic clock, since the database's can be set back
        self._changed = asyncio.Event()

    def set(self, at: int | None) -> None:
        if at is not None and (self._at is None or at < self._at):
            self._at = at
            self._changed.set()

    def snooze(self, duration: int) -> None:
        """Keeps it from ringing for this long. A later call replaces an earlier one."""
        self._quiet_until = time.monotonic_ns() // 1000 + duration
        self._changed.set()

    async def wait(self) -> int:
        """Returns the time that it was set to. It rings at once if the clock goes back, as that may be wrong."""
        seen = self._now()
        while True:
            self._changed.clear()
            before, seen = seen, self._now()
            if seen < before - STEP:
                self.set(seen)
            if self._at is None:
                await self._changed.wait()
            elif (remaining := max(self._at - self._now(), self._quiet_until - time.monotonic_ns() // 1000)) > 0:
                # The loop's timers count whole milliseconds, and the database's clock may be stepped meanwhile.
                timer = asyncio.get_running_loop().call_later(min(-(-remaining // 1000) / 1000, 1.0), self._changed.set)
                await self._changed.wait()
                timer.cancel()
            else:
                at, self._at = self._at, None
                return at
