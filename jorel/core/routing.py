"""From a batch of inputs to its effects: read each one's attributes, match its routes, time it, and run the steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from functools import lru_cache, partial

from msgspec.structs import replace

from jorel.core.attributes import BadInput, check_readable, control_of, is_reserved, no_time, own_due
from jorel.core.effects import Control, DeadLetter, Effects, Mark, Outcome
from jorel.core.envelope import Envelope, digest, key_of
from jorel.core.failure import StepFailed
from jorel.core.limits import wire_size
from jorel.core.message import AGGREGATION_ID, CONTROL, DEDUP_ID, DELAY, MESSAGE_TYPE
from jorel.core.pipeline import Pipeline, Route
from jorel.core.steps.base import Overgrown, StepContext, isolated, run_steps
from jorel.core.steps.send import Send

_DEDUP_SCOPE = (DEDUP_ID, MESSAGE_TYPE, CONTROL)
_ROW_BYTES = 200  # what a stored message takes apart from its content
# Looking up an enum's member is slow, and these are needed for every control.
_REPLACE, _CONTROL = Control.REPLACE, Outcome.CONTROL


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

    def halves(self) -> Iterator["Routed"]:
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
        attempt.effects.dead.append(DeadLetter(keyed(pipeline.name, message), failure.reason, route))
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


def keyed(pipeline: str, message: Envelope) -> Envelope:
    """The input as it came, with the key that its attributes give it."""
    name = message.attributes.get(AGGREGATION_ID)
    key = key_of(pipeline, message.attributes.get(MESSAGE_TYPE, ""), name) if name else None
    return replace(message, key=key)


def named_keys(pipeline: str, inputs: list[Envelope]) -> set[bytes]:
    """The keys that the inputs' attributes give them."""
    named = {(each.attributes.get(MESSAGE_TYPE, ""), each.attributes.get(AGGREGATION_ID)) for each in inputs}
    return {key_of(pipeline, message_type, name) for message_type, name in named if name}


def _run_routes(pipeline: Pipeline, inputs: list[Envelope], context: StepContext) -> list[Envelope]:
    effects = context.effects
    for route, batch in _sort_into_routes(pipeline, inputs, effects).items():
        earlier_arrivals = len(effects.arrivals)
        try:
            passed = run_steps(route.steps, batch, context)
        except StepFailed as failure:
            raise _RouteFailed(route, str(failure)) from None
        ends_unsent = bool(passed) and not isinstance(route.steps[-1], Send)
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


def _sort_into_routes(pipeline: Pipeline, inputs: list[Envelope], effects: Effects) -> dict[Route, list[Envelope]]:
    """Each route's messages, as its first step sees them: with a due time and a key, and nothing reserved."""
    batches: dict[Route, list[Envelope]] = defaultdict(list)
    known: dict[str, list[Route]] = {}  # by type, where no condition has a say
    for message in inputs:
        attributes, published = message.attributes, message.publish_time
        message_type, name = attributes.get(MESSAGE_TYPE, ""), attributes.get(AGGREGATION_ID)
        key = key_of(pipeline.name, message_type, name) if name else None
        reserved = _reserved_among(*attributes)
        routes: list[Route] = []
        try:
            control = _read_control(message) if reserved and reserved != (DELAY,) else None
            if key and control and control is not _REPLACE:
                effects.marks.append(Mark(key, message.position, 0, control))
                effects.outcomes[_CONTROL, "", control].append(replace(message, key=key))
                continue
            routes = known.get(message_type) or _matching(pipeline, message, message_type, known)
            due = own_due(message) if reserved else None
            for route in routes if due is None else ():
                if not route.gives_time:
                    routes = [route]
                    raise no_time(message, route.name)
        except BadInput as error:
            effects.dead.append(DeadLetter(replace(message, key=key), str(error), routes[0].name if routes else ""))
            continue
        if key and control:
            effects.marks.append(Mark(key, message.position, 0, control))
        attributes = attributes.copy()
        for each in reserved:
            del attributes[each]
        for route in routes:
            at = published if due is None else due
            if route.delay is not None and at < published + route.delay:
                at = published + route.delay
            batches[route].append(
                Envelope(message.data, attributes, message.ordering_key, published, message.position, at, key)
            )
    return batches


@lru_cache(maxsize=1024)
def _reserved_among(*names: str) -> tuple[str, ...]:
    return tuple(filter(is_reserved, names))


def _read_control(message: Envelope) -> Control | None:
    check_readable(message)
    return control_of(message)


def _matching(pipeline: Pipeline, message: Envelope, message_type: str, known: dict[str, list[Route]]) -> list[Route]:
    """Adds the answer to `known` if it holds for every message of the type."""
    by_type, routes, by_type_alone = pipeline.routing_by_type, [], True
    for route in by_type[message_type if message_type in by_type else ""]:
        if route.when:
            by_type_alone = False
            try:
                if not route.when(message):
                    continue
            except StepFailed as failure:
                raise BadInput(f"when of route {route.name!r}: {failure.reason}") from None
        routes.append(route)
        if not route.continues:
            break
    routes = routes or [pipeline.default]
    if by_type_alone:
        known[message_type] = routes
    return routes


def _dedup_ids(pipeline: Pipeline, inputs: list[Envelope], effects: Effects) -> dict[bytes, bytes]:
    """A dead letter claims none, so that the publisher can send the message again, mended."""
    claimants = [message for message in inputs if DEDUP_ID in message.attributes]
    dead = {letter.envelope.position for letter in effects.dead}
    return {
        message.position: digest(pipeline.name, *(message.attributes.get(name, "") for name in _DEDUP_SCOPE))
        for message in claimants
        if message.attributes[DEDUP_ID] and message.position not in dead
    }
