"""The step that keeps messages to certain hours of the local day."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import tzinfo

from jorel.core.envelope import Envelope
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.steps.base import Step, StepContext
from jorel.core.steps.delay import moved
from jorel.core.times import DAY
from jorel.core.zones import A_MONDAY, stretch_at, zone_named

_WEEK = 7 * DAY


class Hours:
    """A moment is allowed if the local clock then shows a time in the range, whatever the clock skips or repeats."""

    def __init__(self, start: int, end: int, days: Set[int]) -> None:
        """The times count from midnight. `days` are those on which the range starts, with Monday as 0."""
        length = end - start if start < end else end + DAY - start
        # Last week's Sunday can reach into this week, and after this week's last range comes next week's first.
        starts = [day * DAY + start for day in range(-1, 14) if day % 7 in days]
        self._ranges = [(each, each + length) for each in starts]

    def next_allowed(self, instant: int, zone: tzinfo) -> int:
        while True:
            _, until, offset = stretch_at(instant, zone)
            allowed = instant + self._wait((instant + offset - A_MONDAY) % _WEEK)
            if allowed < until:
                return allowed
            instant = until

    def _wait(self, since_monday: int) -> int:
        for start, end in self._ranges:
            if since_monday < end:
                return start - since_monday if since_monday < start else 0
        raise AssertionError("no day is allowed")


@dataclass
class DeliverBetween(Step):
    hours: Hours
    zone: tzinfo | Expression

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        return [moved(message, self._due(message, context.now)) for message in batch]

    def _due(self, message: Envelope, now: int) -> int:
        zone = _zone_of(message, self.zone) if isinstance(self.zone, Expression) else self.zone
        due = self.hours.next_allowed(message.due, zone)
        # What is overdue would go out now. If it may, it keeps its time, so that it still counts as late.
        if due < now and (reopens := self.hours.next_allowed(now, zone)) > now:
            return reopens
        return due


def _zone_of(message: Envelope, name: Expression) -> tzinfo:
    try:
        return zone_named(name.name_for(message, "timezone-from"))
    except ValueError as error:
        raise StepFailed(f"timezone-from {name.source!r}: {error}") from None
