"""A step in another process. As with a window, its inputs are stored, and the route goes on later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.destination import RemoteStep
from jorel.core.effects import DeadLetter, Outcome, Stage
from jorel.core.envelope import Envelope
from jorel.core.failure import StepFailed
from jorel.core.limits import flaw
from jorel.core.message import OUTPUT_ID, Message
from jorel.core.steps.base import Step, StepContext, isolated, run_steps
from jorel.core.steps.plugin import with_content

Answer = list[Message] | str  # for one input: its outputs, or why it failed


class Endpoint(Struct, frozen=True):
    address: str
    timeout: int
    tls: bool
    batch_size: int


@dataclass(eq=False)
class Remote(Step):
    name: str  # the route's name, and the step's number among the route's remote steps
    version: bytes  # a hash of the route's whole config, and that number
    rest_of_route: bytes  # a hash of that config without its endpoints
    endpoint: Endpoint
    then: Callable[[list[Step]], list[Step]]  # what is left to run, after the given steps and within any `try`

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        context.effects.sends[self.route, RemoteStep(self.version)] += [
            replace(message, due=min(message.delay_from or message.publish_time, context.now), due_after=message.due)
            for message in batch
        ]
        return []

    def resume(self, answered: Sequence[tuple[Envelope, Answer]], context: StepContext) -> None:
        """Runs the rest of the route, given stored inputs and their answers."""
        inputs = [_restored(message) for message, _ in answered]
        step = _Answers({id(message): answer for message, (_, answer) in zip(inputs, answered, strict=True)})
        step.route, step.label = self.route, self.label
        isolated(partial(_run_afresh, self.then([step])), inputs, context, partial(self._dead_letter, context))

    def given_up(self, stored: Envelope, reason: str) -> DeadLetter:
        return DeadLetter(_restored(stored), f"{self.label}: {reason}", self.route, Stage.REMOTE, self.name)

    def _dead_letter(self, context: StepContext, message: Envelope, failure: StepFailed) -> list[Envelope]:
        context.effects.dead.append(DeadLetter(message, str(failure), self.route, Stage.REMOTE, self.name))
        return []


def _restored(message: Envelope) -> Envelope:
    return replace(message, due=message.due_after, due_after=0)


def _run_afresh(steps: list[Step], batch: list[Envelope], context: StepContext) -> list[Envelope]:
    context.growth = 0  # a lease cannot be halved, so each try is limited by itself
    return run_steps(steps, batch, context)


@dataclass
class _Answers(Step):
    """Stands where the call was, so that its failures are caught and isolated like any step's."""

    answers: dict[int, Answer]  # by the input's identity, since the elements of a split share a position

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        passed = []
        for message in batch:
            if isinstance(answer := self.answers[id(message)], str):
                raise StepFailed(answer)
            if not answer:
                context.effects.note(Outcome.FILTERED, self.route, [message])
            for output in answer:
                if reason := flaw(output):
                    raise StepFailed(f"Pub/Sub would refuse the output: {reason}")
                output.attributes.pop(OUTPUT_ID, None)
                passed.append(with_content(message, output))
        return passed
