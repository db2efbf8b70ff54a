from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from jorel.core.draft import Draft, as_json
from jorel.core.expression import Expression
from jorel.core.json_text import opened
from jorel.core.limits import wire_size
from jorel.core.message import Message
from jorel.core.plan import Outcome, Plan
from jorel.core.steps.base import Step, StepFailed, spend

MAX_ELEMENTS = 10_000
_MESSAGE_BYTES = 400  # what one more message costs in memory, apart from its content


@dataclass
class Split(Step):
    """Makes a message of each element of an array."""

    array: Expression

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        passed = []
        for message in batch:
            if not (parts := elements(message, self.array.value(Draft(message)), self.array.source, plan)):
                plan.outcomes[Outcome.FILTERED, self.route].append(message)
            passed += parts
        return passed


def elements(message: Message, array: Any, name: str, plan: Plan) -> list[Message]:
    if not isinstance(items := opened(as_json(array)), list):
        raise StepFailed(f"{name} is not an array")
    if len(items) > MAX_ELEMENTS:
        raise StepFailed(f"{name} has {len(items):,} elements, and the limit is {MAX_ELEMENTS:,}")
    spend(plan, len(items) * (wire_size(message) - len(message.data) + _MESSAGE_BYTES) + sum(map(len, items)))
    return [replace(message, data=bytes(item)) for item in items]
