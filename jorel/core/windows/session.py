from dataclasses import dataclass

from jorel.core.windows.kind import Kind
from jorel.core.windows.model import Pane, Trigger


@dataclass
class Session(Kind):
    """Ends once nothing has been published for the length of the gap."""

    gap: int

    def set_alarm(self, pane: Pane) -> None:
        pane.alarm, pane.trigger = pane.latest + self.gap, Trigger.GAP

    def ends(self, pane: Pane, trigger: Trigger) -> bool:
        return trigger is Trigger.GAP

    def bounds(self, pane: Pane) -> tuple[int, int]:
        return pane.start, pane.latest + self.gap
