from dataclasses import dataclass

from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.failure import StepFailed
from jorel.core.steps.base import Step, StepContext
from jorel.core.steps.delay import counts_from, moved
from jorel.core.steps.spread import share_of

ATTEMPT = "retry-attempt"  # with jorel- before it, it would be stripped when the message comes back
_ENOUGH_DOUBLINGS = 50  # to take a microsecond past ten years


@dataclass
class Backoff(Step):
    """Counts the times that a message has come by, and has it wait twice as long each time."""

    first: int
    longest: int
    attempts: int

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        return [self._retried(message, context.replaying) for message in batch]

    def _retried(self, message: Envelope, replaying: bool) -> Envelope:
        try:
            made = self._attempts_made(message)
        except StepFailed:
            if not replaying:
                raise
            made = 0  # or a replay could only make the same dead letter again
        attempt = str(made + 1)
        ceiling = min(self.first << min(made, _ENOUGH_DOUBLINGS), self.longest)
        due = counts_from(message) + ceiling - share_of(ceiling // 2 + 1, message, attempt.encode())
        return moved(replace(message, attributes={**message.attributes, ATTEMPT: attempt}), max(due, message.due))

    def _attempts_made(self, message: Envelope) -> int:
        text = message.attributes.get(ATTEMPT, "0")
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise StepFailed(f"{ATTEMPT} {text[:60]!r} is not a count: it must be a whole number, or be left out")
        if (made := int(text)) >= self.attempts:
            raise StepFailed(f"gave up after {self.attempts:,} attempt{'s' * (self.attempts > 1)}")
        return made
