"""The shape of a step, and how one message's failure is kept from the rest of its batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

from jorel.core.message import Message
from jorel.core.plan import Plan, StepTrace

T = TypeVar("T")

MAX_GROWTH = 40_000_000


class StepFailed(Exception):
    """Some message of the batch cannot pass. `step` is filled in on the way out."""

    def __init__(self, reason: str, step: str = "") -> None:
        self.reason, self.step = reason, step

    def __str__(self) -> str:
        return f"{self.step}: {self.reason}"


class Overgrown(Exception):
    """The batch must be halved, since its steps make more of it than memory should hold."""


def spend(plan: Plan, size: int) -> None:
    """Counts bytes that a step has added."""
    plan.growth += size
    if plan.growth > MAX_GROWTH:
        raise Overgrown if plan.divisible else StepFailed(f"the steps make over {MAX_GROWTH:,} bytes of one message")


class Step(ABC):
    route = ""
    label = ""  # such as "step 2 (set)"

    @abstractmethod
    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        """Returns what goes on to the next step, and writes any other effect to the plan."""


def run_steps(steps: Sequence[Step], batch: list[Message], plan: Plan) -> list[Message]:
    for step in steps:
        if not batch:
            break
        traced = None if plan.trace is None else StepTrace(step.route, step.label, batch, [])
        if traced and plan.trace is not None:
            plan.trace.append(traced)
        try:
            batch = step.run(batch, plan)
        except StepFailed as failure:
            failure.step = failure.step or step.label
            raise
        if traced:
            traced.passed = batch
    return batch


def isolated(
    work: Callable[[list[T], Plan], list[Message]],
    batch: list[T],
    plan: Plan,
    on_failure: Callable[[T, StepFailed], list[Message]],
) -> list[Message]:
    """Does the work for every message that can pass it. One that cannot leaves no trace in the plan.

    A failed batch is cut up and tried again, so steps need no bookkeeping about which output came from which input.
    """
    draft = plan.draft()
    try:
        passed = work(batch, draft)
    except StepFailed as failure:
        if len(batch) == 1:
            return on_failure(batch[0], failure)
    else:
        plan.adopt(draft)
        return passed
    size = -(-len(batch) // 16)
    parts = (batch[start : start + size] for start in range(0, len(batch), size))
    return [message for part in parts for message in isolated(work, part, plan, on_failure)]
