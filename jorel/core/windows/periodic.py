from dataclasses import dataclass
from datetime import tzinfo

from jorel.core.envelope import Envelope
from jorel.core.key_state import OpenWindow, Trigger
from jorel.core.windows.kind import Kind
from jorel.core.windows.periods import period_at


@dataclass
class Periodic(Kind):
    """Periods of arrival time."""

    size: int
    zone: tzinfo | None = None

    def period_of(self, message: Envelope, now: int, replaying: bool) -> int:
        return period_at(now, self.size, self.zone)[0]

    def set_fire_time(self, window: OpenWindow) -> None:
        window.fire_at, window.trigger = self.bounds(window)[1], Trigger.PERIOD

    def ends(self, window: OpenWindow, trigger: Trigger) -> bool:
        return trigger is Trigger.PERIOD

    def bounds(self, window: OpenWindow) -> tuple[int, int]:
        return window.period, period_at(window.period, self.size, self.zone)[1]
