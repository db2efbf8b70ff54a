from dataclasses import dataclass

from jorel.core.limits import MAX_ATTRIBUTES, SAFE_BODY_BYTES, flaw
from jorel.core.message import Message
from jorel.core.plan import Destination, Plan
from jorel.core.steps.base import Step, StepFailed


@dataclass
class Send(Step):
    """Stores a copy of each message for each topic, and passes the message on."""

    destinations: list[Destination]

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        # Each attribute was checked by Pub/Sub or by the step that made it, which leaves only the totals.
        for message in [m for m in batch if len(m.data) > SAFE_BODY_BYTES or len(m.attributes) >= MAX_ATTRIBUTES]:
            if len(message.attributes) >= MAX_ATTRIBUTES:
                count = len(message.attributes)
                raise StepFailed(f"{count} attributes leave no room for jorel-id within Pub/Sub's {MAX_ATTRIBUTES}")
            if reason := flaw(message):
                raise StepFailed(f"Pub/Sub would refuse the output: {reason}")
        for destination in self.destinations:
            plan.sends[destination] += batch
        return batch
