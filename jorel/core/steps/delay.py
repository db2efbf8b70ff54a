from dataclasses import dataclass

from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.steps.base import Step, StepContext
from jorel.core.times import TEN_YEARS, format_instant, is_in_1970, is_number


@dataclass
class Delay(Step):
    """Sets when the later sends go out. It replaces what earlier steps set, but not a later time of the message's."""

    until: Expression

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        return [self._delayed(message) for message in batch]

    def _delayed(self, message: Envelope) -> Envelope:
        since = counts_from(message)
        due = self.until.instant(message, since)
        if due > since + TEN_YEARS:
            hint = "; a number counts as seconds from now" if is_number(str(self.until.of(message))) else ""
            raise StepFailed(f"{self.until.source!r} is over 10 years ahead{hint}")
        if due < since and is_in_1970(due):
            raise StepFailed(f"{self.until.source!r} gives {format_instant(due)}, which is in 1970: check its unit")
        return moved(message, due)


def counts_from(message: Envelope) -> int:
    """When a wait starts: at the publish time, or for a window's output at the firing."""
    return message.delay_from or message.publish_time


def moved(message: Envelope, due: int) -> Envelope:
    """With this due time, or its own if that is later. It remembers its own, for a later delay step to go back to."""
    own_due = message.due if message.own_due is None else message.own_due
    return replace(message, due=due if due > own_due else own_due, own_due=own_due)
