from dataclasses import dataclass

from msgspec.structs import replace

from jorel.core.destination import Destination
from jorel.core.envelope import Envelope, hashed_number
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.limits import MAX_ATTRIBUTES, SAFE_BODY_BYTES, flaw, wire_size
from jorel.core.steps.base import Overgrown, Step, StepContext

MAX_FAN_OUT_BYTES = 250_000_000  # one statement must write it, before its timeout


@dataclass
class Send(Step):
    """Stores a copy of each message for each destination, and passes the message on."""

    destinations: list[Destination]
    rate_limit_by: Expression | None = None

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        # Each attribute was checked by Pub/Sub or by the step that made it, which leaves only the totals.
        for message in [m for m in batch if len(m.data) > SAFE_BODY_BYTES or len(m.attributes) >= MAX_ATTRIBUTES]:
            if len(message.attributes) >= MAX_ATTRIBUTES:
                count = len(message.attributes)
                raise StepFailed(f"{count} attributes leave no room for jorel-id within Pub/Sub's {MAX_ATTRIBUTES}")
            if reason := flaw(message):
                raise StepFailed(f"Pub/Sub would refuse the output: {reason}")
        if (copies := len(self.destinations)) > 1 and copies * sum(map(wire_size, batch)) > MAX_FAN_OUT_BYTES:
            too_much = f"the copies for {copies} topics come to over {MAX_FAN_OUT_BYTES:,} bytes"
            raise Overgrown if context.divisible else StepFailed(too_much)
        stored = [self._in_rate_group(each, self.rate_limit_by) for each in batch] if self.rate_limit_by else batch
        for destination in self.destinations:
            context.effects.sends[self.route, destination] += stored
        return batch

    @staticmethod
    def _in_rate_group(message: Envelope, by: Expression) -> Envelope:
        return replace(message, rate_group=hashed_number(by.name_for(message, "rate-limit-by").encode()))
