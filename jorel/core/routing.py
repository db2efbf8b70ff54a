"""From a batch of inputs to its effects: sort them into routes, and run the steps."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from jorel.core.effects import DeadLetter, Effects, Outcome
from jorel.core.envelope import Envelope, digest, key_of
from jorel.core.failure import StepFailed
from jorel.core.limits import wire_size
from jorel.core.matching import keyed, sort_into_routes
from jorel.core.message import AGGREGATION_ID, CONTROL, DEDUP_ID, MESSAGE_TYPE
from jorel.core.pipeline import Pipeline, Route
from jorel.core.steps.base import Overgrown, StepContext, isolated, run_steps
from jorel.core.steps.send import Send
from jorel.core.windows.repeat import RepeatWindow

_DEDUP_SCOPE = (DEDUP_ID, MESSAGE_TYPE, CONTROL)
_ROW_BYTES = 200  # what a stored message takes apart from its content


@dataclass(slots=True)
class Routed:
    """Inputs, and the effects that they have unless they turn out to be duplicates."""

    inputs: list[Envelope]
    effects: Effects
    dedup_ids: dict[bytes, bytes] = field(default_factory=dict)  # by the position of the input that has one

    def dedup_claims(self, redelivered: Set[bytes]) -> dict[bytes, bytes]:
        """Each dedup id that the batch claims, with the position of the first input that has it."""
        return {name: position for position, name in reversed(self.dedup_ids.items()) if position not in redelivered}

    def fresh_effects(self, redelivered: Set[bytes], taken: Set[bytes]) -> Effects:
        """Without those of redeliveries, and of inputs whose dedup id was `taken` before or is an earlier input's."""
        first = self.dedup_claims(redelivered)
        losers = {at for at, name in self.dedup_ids.items() if name in taken or first.get(name) != at}
        return self.effects.without(redelivered | losers)

    def stored_bytes(self) -> int:
        """About what a commit writes, with a copy for each destination."""
        stored = [each.member.message for each in self.effects.arrivals] + [each.envelope for each in self.effects.dead]
        for messages in self.effects.sends.values():
            stored += messages
        # Attributes are slow to measure, and matter only where they are multiplied.
        sizes = map(wire_size, stored) if len(stored) > len(self.inputs) else [len(each.data) for each in stored]
        return sum(sizes) + _ROW_BYTES * len(stored)

    def halves(self) -> Iterator[Routed]:
        """To be committed in this order. No step runs again."""
        for inputs in (self.inputs[: len(self.inputs) // 2], self.inputs[len(self.inputs) // 2 :]):
            positions = {message.position for message in inputs}
            dedup_ids = {at: name for at, name in self.dedup_ids.items() if at in positions}
            yield Routed(inputs, self.effects.of_inputs(positions.__contains__), dedup_ids)


class _RouteFailed(StepFailed):
    def __init__(self, route: Route, reason: str) -> None:
        super().__init__(reason)
        self.route = route.name


def distinct_in_order(inputs: Iterable[Envelope]) -> list[Envelope]:
    distinct = {message.position: message for message in inputs}
    return [distinct[position] for position in sorted(distinct)]


def route_batch(pipeline: Pipeline, inputs: list[Envelope], context: StepContext) -> Iterator[Routed]:
    """Takes inputs that are distinct and in order. They stay one batch, unless its steps make too much of it."""
    attempt = context.fork()
    attempt.divisible = len(inputs) > 1

    def dead_letter(message: Envelope, failure: StepFailed) -> list[Envelope]:
        route = failure.route if isinstance(failure, _RouteFailed) else ""
        attempt.effects.dead.append(DeadLetter(keyed(pipeline, message, route), failure.reason, route))
        return []

    try:
        isolated(partial(_run_routes, pipeline), inputs, attempt, dead_letter)
    except Overgrown:
        del attempt
    else:
        context.add_trace(attempt)
        yield Routed(inputs, attempt.effects, _dedup_ids(pipeline, inputs, attempt.effects))
        return
    yield from route_batch(pipeline, inputs[: len(inputs) // 2], context)
    yield from route_batch(pipeline, inputs[len(inputs) // 2 :], context)


def named_keys(pipeline: str, inputs: list[Envelope]) -> set[bytes]:
    """The keys that the inputs' attributes give them."""
    named = {(each.attributes.get(MESSAGE_TYPE, ""), each.attributes.get(AGGREGATION_ID)) for each in inputs}
    return {key_of(pipeline, message_type, name) for message_type, name in named if name}


def _run_routes(pipeline: Pipeline, inputs: list[Envelope], context: StepContext) -> list[Envelope]:
    effects = context.effects
    for route, batch in sort_into_routes(pipeline, inputs, effects).items():
        earlier_arrivals = len(effects.arrivals)
        try:
            passed = run_steps(route.steps, batch, context)
        except StepFailed as failure:
            raise _RouteFailed(route, str(failure)) from None
        ends_unsent = bool(passed) and not (route.steps and isinstance(route.steps[-1], Send))
        dues = _first_dues(route, effects, earlier_arrivals) if ends_unsent or route.has_delay_step else {}
        if dues:
            effects.note(Outcome.RECEIVED, route.name, [replace(m, due=dues.get(m.position, m.due)) for m in batch])
        else:
            effects.note(Outcome.RECEIVED, route.name, batch)
        if ends_unsent:
            effects.note(Outcome.FILTERED, route.name, [each for each in passed if each.position not in dues])
    return []


def _first_dues(route: Route, effects: Effects, earlier_arrivals: int) -> dict[bytes, int]:
    """By position, the earliest due time of what the route's steps have stored of each input."""
    stored = [each for (name, _), messages in effects.sends.items() if name == route.name for each in messages]
    stored += [each.member.message for each in effects.arrivals[earlier_arrivals:]]
    return dict(sorted(((each.position, each.due_after or each.due) for each in stored), reverse=True))


def _dedup_ids(pipeline: Pipeline, inputs: list[Envelope], effects: Effects) -> dict[bytes, bytes]:
    """A dead letter claims none, so that the publisher can send the message again, mended."""
    claimants = [message for message in inputs if DEDUP_ID in message.attributes]
    dead = {letter.envelope.position for letter in effects.dead}
    return {
        message.position: digest(pipeline.name, *_dedup_scope(pipeline, message))
        for message in claimants
        if message.attributes[DEDUP_ID] and message.position not in dead
    }


def _dedup_scope(pipeline: Pipeline, message: Envelope) -> list[str]:
    """An order's id on one topic is no duplicate of that id on another."""
    scope = [message.attributes.get(name, "") for name in _DEDUP_SCOPE]
    return [*scope, message.subscription] if message.subscription in pipeline.subscriptions[1:] else scope


def repeat_window(pipeline: Pipeline, route: str) -> RepeatWindow:
    """Where the repeats wait that matched this route when they came."""

    def route_ticks(ticks: list[Envelope], context: StepContext) -> Iterator[Effects]:
        for routed in route_batch(pipeline, ticks, replace(context, growth=0)):
            context.growth += routed.stored_bytes()
            yield routed.effects

    window = RepeatWindow.on(pipeline.name, route, route_ticks)
    window.may_block, window.expands = pipeline.may_block, any(each.expands for each in pipeline.routes)
    return window
