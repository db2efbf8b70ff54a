"""A step in another process. Like a window it is a boundary: its inputs are stored, and the route goes on later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.edges import REMOTE, PublishFailed
from jorel.core.limits import flaw
from jorel.core.message import OUTPUT_ID, Message
from jorel.core.plan import DeadLetter, Destination, Outcome, Plan, Stage
from jorel.core.steps.base import Step, StepFailed, isolated, run_steps

Answer = list[Message] | str  # for one input: its outputs, or why it failed


class Endpoint(Struct, frozen=True):
    address: str
    timeout: int
    tls: bool
    batch_size: int


Transform = Callable[[Endpoint, Sequence[Message], Sequence[str]], list[Answer]]  # given the inputs and their ids


@dataclass(eq=False)
class Remote(Step):
    name: str  # the route's name, and the step's place among the route's remote steps
    version: bytes  # of the route's whole config
    shape: bytes  # of that config without its endpoints
    endpoint: Endpoint
    then: Callable[[list[Step]], list[Step]]  # the rest of the route, after the given steps and within any `try`

    @property
    def destination(self) -> str:
        return f"{REMOTE}{self.version.hex()}"

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        plan.sends[Destination(self.route, self.destination)] += [
            replace(message, due=min(message.fired or message.publish_time, plan.now), due_after=message.due)
            for message in batch
        ]
        return []

    def resume(self, answered: Sequence[tuple[Message, Answer]], plan: Plan) -> None:
        """Runs the rest of the route, given stored inputs and their answers."""
        inputs = [_restored(message) for message, _ in answered]
        step = _Answers({id(message): answer for message, (_, answer) in zip(inputs, answered, strict=True)})
        step.route, step.label = self.route, self.label
        isolated(partial(_run_afresh, self.then([step])), inputs, plan, partial(self._bury, plan))

    def give_up(self, stored: Sequence[Message], reason: str, plan: Plan) -> None:
        for message in stored:
            self._bury(plan, _restored(message), StepFailed(reason, self.label))

    def _bury(self, plan: Plan, message: Message, failure: StepFailed) -> list[Message]:
        plan.dead.append(DeadLetter(message, str(failure), self.route, Stage.REMOTE, self.name))
        return []


def answer_in_memory(step: Remote, stored: list[Message], transform: Transform, plan: Plan) -> None:
    """A virtual clock cannot wait for a server, so what the service would keep waiting is a dead letter here."""
    size = step.endpoint.batch_size
    for start in range(0, len(stored), size):
        batch = stored[start : start + size]
        try:
            answers = transform(step.endpoint, batch, [f"{m.message_id}-{start + n}" for n, m in enumerate(batch)])
        except PublishFailed as failure:
            return step.give_up(
                stored[start:], f"its server must be running, since it is really called: {failure}", plan
            )
        step.resume(list(zip(batch, answers, strict=True)), plan)
    return None


def version_in(destination: str) -> bytes:
    return bytes.fromhex(destination.removeprefix(REMOTE))


def _restored(message: Message) -> Message:
    return replace(message, due=message.due_after, due_after=0)


def _run_afresh(steps: list[Step], batch: list[Message], plan: Plan) -> list[Message]:
    plan.growth = 0  # a lease cannot be halved, so each try is limited by itself
    return run_steps(steps, batch, plan)


@dataclass
class _Answers(Step):
    """Stands where the call was, so that its failures are caught and isolated like any step's."""

    answers: dict[int, Answer]  # by the input's identity, since the elements of a split share a position

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        passed = []
        for message in batch:
            if isinstance(answer := self.answers[id(message)], str):
                raise StepFailed(answer)
            if not answer:
                plan.outcomes[Outcome.FILTERED, self.route].append(message)
            for output in answer:
                if reason := flaw(output):
                    raise StepFailed(f"Pub/Sub would refuse the output: {reason}")
                attributes = {name: value for name, value in output.attributes.items() if name != OUTPUT_ID}
                passed.append(
                    replace(message, data=output.data, attributes=attributes, ordering_key=output.ordering_key)
                )
        return passed
