"""The shape of a step, what it may spend and record, and how one message's failure is kept from its batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from jorel.core.effects import Effects
from jorel.core.envelope import Envelope
from jorel.core.failure import StepFailed
from jorel.core.message import Message

MAX_GROWTH = 40_000_000


class Overgrown(Exception):
    """The batch must be halved, since its steps make more of it than memory should hold."""


class StepTrace(Struct):
    route: str
    step: str
    given: list[Message]
    passed: list[Message]


class StepContext(Struct):
    now: int
    replaying: bool = False
    divisible: bool = False  # whether the batch can be halved when it outgrows the limit
    growth: int = 0  # bytes that steps have added
    trace: list[StepTrace] | None = None  # a list here records what each step did
    effects: Effects = field(default_factory=Effects)
    route: str = ""  # the one that a turn is working on, which is to blame if the turn gets stuck

    def spend(self, size: int) -> None:
        """Counts bytes that a step has added."""
        self.growth += size
        if self.growth > MAX_GROWTH:
            too_much = f"the steps make over {MAX_GROWTH:,} bytes of one message"
            raise Overgrown if self.divisible else StepFailed(too_much)

    def fork(self) -> StepContext:
        """A context with nothing recorded, for work that may yet fail. `join` it if the work does not."""
        return replace(self, trace=None if self.trace is None else [], effects=Effects())

    def join(self, fork: StepContext) -> None:
        self.growth = fork.growth
        self.effects.add(fork.effects)
        self.add_trace(fork)

    def add_trace(self, fork: StepContext) -> None:
        if self.trace is not None:
            self.trace += fork.trace or ()


class Step(ABC):
    route = ""
    label = ""  # such as "step 2 (set)"

    @abstractmethod
    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        """Returns what goes on to the next step, and adds any other effect to the context's."""


def run_steps(steps: Sequence[Step], batch: list[Envelope], context: StepContext) -> list[Envelope]:
    for step in steps:
        if not batch:
            break
        traced = None
        if context.trace is not None:
            context.trace.append(traced := StepTrace(step.route, step.label, [each.opened() for each in batch], []))
        try:
            batch = step.run(batch, context)
        except StepFailed as failure:
            failure.step = failure.step or step.label
            raise
        if traced:
            traced.passed = [each.opened() for each in batch]
    return batch


def isolated[T](
    work: Callable[[list[T], StepContext], list[Envelope]],
    batch: list[T],
    context: StepContext,
    on_failure: Callable[[T, StepFailed], list[Envelope]],
) -> list[Envelope]:
    """Does the work for every message that can pass it. One that cannot has no effect but through `on_failure`.

    A failed batch is cut up and tried again, so steps need no bookkeeping about which output came from which input.
    """
    fork = context.fork()
    try:
        passed = work(batch, fork)
    except StepFailed as failure:
        if len(batch) == 1:
            return on_failure(batch[0], failure)
    else:
        context.join(fork)
        return passed
    size = -(-len(batch) // 16)
    parts = (batch[start : start + size] for start in range(0, len(batch), size))
    return [message for part in parts for message in isolated(work, part, context, on_failure)]
