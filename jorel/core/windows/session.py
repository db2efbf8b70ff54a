from dataclasses import dataclass

from jorel.core.key_state import OpenWindow, Trigger
from jorel.core.windows.kind import Kind


@dataclass
class Session(Kind):
    """Ends once nothing has been published for the length of the gap."""

    gap: int

    def set_fire_time(self, window: OpenWindow) -> None:
        window.fire_at, window.trigger = window.last_published + self.gap, Trigger.GAP

    def ends(self, window: OpenWindow, trigger: Trigger) -> bool:
        return trigger is Trigger.GAP

    def bounds(self, window: OpenWindow) -> tuple[int, int]:
        return window.first_published, window.last_published + self.gap
