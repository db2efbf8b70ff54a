from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from jorel.core.effects import Outcome
from jorel.core.envelope import Envelope
from jorel.core.expressions.editor import MessageEditor, as_json
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.json_text import opened
from jorel.core.limits import wire_size
from jorel.core.steps.base import Step, StepContext

MAX_ELEMENTS = 10_000
_MESSAGE_BYTES = 400  # what one more message costs in memory, apart from its content


@dataclass
class Split(Step):
    """Makes a message of each element of an array."""

    array: Expression

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        passed = []
        for message in batch:
            if not (parts := elements(message, self.array.value(MessageEditor(message)), self.array.source, context)):
                context.effects.note(Outcome.FILTERED, self.route, [message])
            passed += parts
        return passed


def elements(message: Envelope, array: Any, name: str, context: StepContext) -> list[Envelope]:
    if not isinstance(items := opened(as_json(array)), list):
        raise StepFailed(f"{name} is not an array")
    if len(items) > MAX_ELEMENTS:
        raise StepFailed(f"{name} has {len(items):,} elements, and the limit is {MAX_ELEMENTS:,}")
    context.spend(len(items) * (wire_size(message) - len(message.data) + _MESSAGE_BYTES) + sum(map(len, items)))
    return [replace(message, data=bytes(item)) for item in items]
