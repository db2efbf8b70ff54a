from dataclasses import dataclass

from jorel.core.key_state import OpenWindow, Trigger
from jorel.core.windows.kind import Kind


@dataclass
class Count(Kind):
    size: int

    limited = True

    def filled(self, window: OpenWindow) -> Trigger | None:
        return Trigger.COUNT if window.count >= self.size else None

    def ends(self, window: OpenWindow, trigger: Trigger) -> bool:
        return trigger is Trigger.COUNT
