from dataclasses import dataclass

from jorel.core.envelope import Envelope
from jorel.core.key_state import OpenWindow, Trigger
from jorel.core.windows.kind import Kind


@dataclass
class Periodic(Kind):
    """Equal periods of arrival time, aligned to the Unix epoch."""

    size: int

    def period_of(self, message: Envelope, now: int, replaying: bool) -> int:
        return now - now % self.size

    def set_fire_time(self, window: OpenWindow) -> None:
        window.fire_at, window.trigger = window.period + self.size, Trigger.PERIOD

    def ends(self, window: OpenWindow, trigger: Trigger) -> bool:
        return trigger is Trigger.PERIOD

    def bounds(self, window: OpenWindow) -> tuple[int, int]:
        return window.period, window.period + self.size
