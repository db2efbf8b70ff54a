from dataclasses import dataclass

from jorel.core.expression import Expression
from jorel.core.message import Message
from jorel.core.steps.base import StepFailed
from jorel.core.times import TEN_YEARS, format_duration, format_instant, is_number
from jorel.core.windows.kind import Kind
from jorel.core.windows.model import Pane, Trigger


@dataclass
class Fixed(Kind):
    """Equal slots of event time, aligned to the Unix epoch.

    Nothing is remembered of a window that is done: a member that arrives later opens its slot again, as `late`.
    """

    size: int
    time: Expression | None = None
    lateness: int = 0

    def slot(self, message: Message, now: int, replaying: bool) -> int:
        published = message.publish_time
        time = self.time.instant(message) if self.time else published
        if not 0 <= time <= published + TEN_YEARS:
            hint = "; a number counts as Unix seconds" if self.time and is_number(str(self.time.of(message))) else ""
            raise StepFailed(f"its time is before 1970 or over 10 years ahead{hint}")
        start = time - time % self.size
        if published > start + self.size + self.lateness and not replaying:
            raise StepFailed(
                f"published at {format_instant(published)}, too late for the window that ended at "
                f"{format_instant(start + self.size)} with an allowed-lateness of {format_duration(self.lateness)}"
            )
        return start

    def set_alarm(self, pane: Pane) -> None:
        end = pane.slot + self.size
        if pane.opened <= end and not pane.fired:
            pane.alarm, pane.trigger = end, Trigger.WATERMARK
        elif pane.opened <= end + self.lateness:
            pane.alarm, pane.trigger = end + self.lateness, Trigger.DONE
        else:
            pane.alarm, pane.trigger = max(pane.opened, pane.latest), Trigger.LATE

    def ends(self, pane: Pane, trigger: Trigger) -> bool:
        return trigger in (Trigger.DONE, Trigger.LATE) or (trigger is Trigger.WATERMARK and not self.lateness)

    def bounds(self, pane: Pane) -> tuple[int, int]:
        return pane.slot, pane.slot + self.size
