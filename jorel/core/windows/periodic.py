from dataclasses import dataclass

from jorel.core.message import Message
from jorel.core.windows.kind import Kind
from jorel.core.windows.model import Pane, Trigger


@dataclass
class Periodic(Kind):
    """Equal slots of arrival time, aligned to the Unix epoch."""

    size: int

    def slot(self, message: Message, now: int, replaying: bool) -> int:
        return now - now % self.size

    def set_alarm(self, pane: Pane) -> None:
        pane.alarm, pane.trigger = pane.slot + self.size, Trigger.PERIOD

    def ends(self, pane: Pane, trigger: Trigger) -> bool:
        return trigger is Trigger.PERIOD

    def bounds(self, pane: Pane) -> tuple[int, int]:
        return pane.slot, pane.slot + self.size
