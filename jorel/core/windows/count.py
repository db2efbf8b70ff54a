from dataclasses import dataclass

from jorel.core.windows.kind import Kind
from jorel.core.windows.model import Pane, Trigger


@dataclass
class Count(Kind):
    size: int

    limited = True

    def filled(self, pane: Pane) -> Trigger | None:
        return Trigger.COUNT if pane.count >= self.size else None

    def ends(self, pane: Pane, trigger: Trigger) -> bool:
        return trigger is Trigger.COUNT
