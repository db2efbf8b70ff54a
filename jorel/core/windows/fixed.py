from dataclasses import dataclass
from datetime import tzinfo

from jorel.core.envelope import Envelope
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.key_state import OpenWindow, Trigger
from jorel.core.times import TEN_YEARS, format_duration, format_instant, is_number
from jorel.core.windows.kind import Kind
from jorel.core.windows.periods import period_at


@dataclass
class Fixed(Kind):
    """Periods of event time.

    Nothing is remembered of a window that is done: a member that arrives later opens its period again, as `late`.
    """

    size: int
    time: Expression | None = None
    lateness: int = 0
    zone: tzinfo | None = None

    def period_of(self, message: Envelope, now: int, replaying: bool) -> int:
        published = message.publish_time
        time = self.time.instant(message) if self.time else published
        if not 0 <= time <= published + TEN_YEARS:
            hint = "; a number counts as Unix seconds" if self.time and is_number(str(self.time.of(message))) else ""
            raise StepFailed(f"its time is before 1970 or over 10 years ahead{hint}")
        start, end = period_at(time, self.size, self.zone)
        if published > end + self.lateness and not replaying:
            raise StepFailed(
                f"published at {format_instant(published)}, too late for the window that ended at "
                f"{format_instant(end)} with an allowed-lateness of {format_duration(self.lateness)}"
            )
        return start

    def set_fire_time(self, window: OpenWindow) -> None:
        _, end = period_at(window.period, self.size, self.zone)
        if window.opened <= end and not window.has_fired:
            window.fire_at, window.trigger = end, Trigger.WATERMARK
        elif window.opened <= end + self.lateness:
            window.fire_at, window.trigger = end + self.lateness, Trigger.DONE
        else:
            window.fire_at, window.trigger = max(window.opened, window.last_published), Trigger.LATE

    def ends(self, window: OpenWindow, trigger: Trigger) -> bool:
        return trigger in (Trigger.DONE, Trigger.LATE) or (trigger is Trigger.WATERMARK and not self.lateness)

    def bounds(self, window: OpenWindow) -> tuple[int, int]:
        return window.period, period_at(window.period, self.size, self.zone)[1]
