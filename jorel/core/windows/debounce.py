"""Windows timed by their members' due times: the `aggregation` modes."""

from dataclasses import dataclass
from typing import Literal

from jorel.core.key_state import Member, OpenWindow, Trigger
from jorel.core.windows.kind import Kind

# Looking up an enum's member is slow, and these are needed for every message.
_DUE = Trigger.DUE
_INTERIM = frozenset([Trigger.EVERY, Trigger.PERIODICALLY])


@dataclass
class Debounce(Kind):
    waits_for: Literal["last", "first", "leading", "all"]
    max_wait: int | None = None
    max_count: int | None = None
    max_bytes: int | None = None
    has_until: bool = False  # then members that ask for no delay wait for it

    timed_by_due = True

    def __post_init__(self) -> None:
        self.limited = bool(self.max_count or self.max_bytes)

    def set_fire_time(self, window: OpenWindow) -> None:
        trigger = _DUE
        fire_at: int | None
        match self.waits_for:
            case "last":
                fire_at = window.last_due
            case "all":
                fire_at = None if self.has_until and window.max_due <= window.last_published else window.max_due
            case "leading" if not window.has_fired:
                fire_at = window.first_due
            case _:
                fire_at = max(window.first_due, window.last_due)
                trigger = Trigger.QUIET if window.has_fired else trigger
        if self.max_wait is not None and (fire_at is None or window.first_published + self.max_wait < fire_at):
            fire_at, trigger = window.first_published + self.max_wait, Trigger.MAX_WAIT
        window.fire_at, window.trigger = fire_at, trigger

    def filled(self, window: OpenWindow) -> Trigger | None:
        if self.max_count and window.count >= self.max_count:
            return Trigger.MAX_COUNT
        return Trigger.MAX_BYTES if self.max_bytes and window.size >= self.max_bytes else None

    def refuses(self, window: OpenWindow, member: Member) -> Trigger | None:
        if self.max_count and window.count + member.weight > self.max_count:
            return Trigger.MAX_COUNT
        # A comma is counted with each member of an array, which leaves one of its brackets.
        over = self.max_bytes and window.size + member.size + (self.waits_for == "all") > self.max_bytes
        return Trigger.MAX_BYTES if over else None

    def ends(self, window: OpenWindow, trigger: Trigger) -> bool:
        if trigger in _INTERIM:
            return False
        return not (self.waits_for == "leading" and trigger is _DUE)

    def emits(self, window: OpenWindow) -> bool:
        return not window.has_fired
