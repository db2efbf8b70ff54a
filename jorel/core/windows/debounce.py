"""Windows timed by their members' due times: the `aggregation` modes."""

from dataclasses import dataclass
from typing import Literal

from jorel.core.windows.kind import Kind
from jorel.core.windows.model import Member, Pane, Trigger

_DUE = Trigger.DUE  # looking up an enum's member is slow, and this is needed for every message


@dataclass
class Debounce(Kind):
    waits_for: Literal["last", "first", "leading", "all"]
    max_wait: int | None = None
    max_count: int | None = None
    max_bytes: int | None = None

    timed_by_due = True

    def __post_init__(self) -> None:
        self.limited = bool(self.max_count or self.max_bytes)

    def set_alarm(self, pane: Pane) -> None:
        trigger = _DUE
        match self.waits_for:
            case "last":
                alarm = pane.last_due
            case "all":
                alarm = pane.max_due
            case "leading" if not pane.fired:
                alarm = pane.first_due
            case _:
                alarm = max(pane.first_due, pane.last_due)
                trigger = Trigger.QUIET if pane.fired else trigger
        if self.max_wait is not None and pane.start + self.max_wait < alarm:
            alarm, trigger = pane.start + self.max_wait, Trigger.MAX_WAIT
        pane.alarm, pane.trigger = alarm, trigger

    def filled(self, pane: Pane) -> Trigger | None:
        if self.max_count and pane.count >= self.max_count:
            return Trigger.MAX_COUNT
        return Trigger.MAX_BYTES if self.max_bytes and pane.size >= self.max_bytes else None

    def refuses(self, pane: Pane, member: Member) -> Trigger | None:
        if self.max_count and pane.count + member.weight > self.max_count:
            return Trigger.MAX_COUNT
        # A comma is counted with each member of an array, which leaves one of its brackets.
        over = self.max_bytes and pane.size + member.size + (self.waits_for == "all") > self.max_bytes
        return Trigger.MAX_BYTES if over else None

    def ends(self, pane: Pane, trigger: Trigger) -> bool:
        if trigger in (Trigger.EVERY, Trigger.PERIODICALLY):
            return False
        return not (self.waits_for == "leading" and trigger is Trigger.DUE)

    def emits(self, pane: Pane) -> bool:
        return not pane.fired
