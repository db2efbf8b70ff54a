from dataclasses import dataclass

from msgspec.structs import replace

from jorel.core.expression import Expression
from jorel.core.message import Message
from jorel.core.plan import Plan
from jorel.core.steps.base import Step, StepFailed
from jorel.core.times import TEN_YEARS


@dataclass
class Delay(Step):
    """Sets when the later sends go out. It replaces an earlier delay step, but not a later time of the message's."""

    until: Expression

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        return [self._delayed(message) for message in batch]

    def _delayed(self, message: Message) -> Message:
        since = message.fired or message.publish_time
        due = self.until.instant(message, since)
        if due > since + TEN_YEARS:
            raise StepFailed(f"{self.until.source!r} is over 10 years ahead; a number counts as seconds from now")
        own_due = message.due if message.own_due is None else message.own_due
        return replace(message, due=max(due, own_due), own_due=own_due)
