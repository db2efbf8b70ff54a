from dataclasses import dataclass

from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.steps.base import Step, StepContext
from jorel.core.times import TEN_YEARS, format_instant, is_in_1970, is_number


@dataclass
class Delay(Step):
    """Sets when the later sends go out. It replaces an earlier delay step, but not a later time of the message's."""

    until: Expression

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        return [self._delayed(message) for message in batch]

    def _delayed(self, message: Envelope) -> Envelope:
        since = message.delay_from or message.publish_time
        due = self.until.instant(message, since)
        if due > since + TEN_YEARS:
            hint = "; a number counts as seconds from now" if is_number(str(self.until.of(message))) else ""
            raise StepFailed(f"{self.until.source!r} is over 10 years ahead{hint}")
        if due < since and is_in_1970(due):
            raise StepFailed(f"{self.until.source!r} gives {format_instant(due)}, which is in 1970: check its unit")
        own_due = message.due if message.own_due is None else message.own_due
        return replace(message, due=max(due, own_due), own_due=own_due)
