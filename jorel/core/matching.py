"""Sorting inputs into routes: which routes and control events each one matches, and its key and due time there."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from jorel.core.attributes import BadInput, check_readable, control_of, is_reserved, no_key, no_time, own_due
from jorel.core.effects import Control, DeadLetter, Effects, Mark, Outcome
from jorel.core.envelope import Envelope, key_of
from jorel.core.failure import StepFailed
from jorel.core.message import AGGREGATION_ID, CONTROL, DELAY, MESSAGE_TYPE, REPEAT, TICK
from jorel.core.pipeline import Candidates, ControlEvent, Pipeline, Route
from jorel.core.windows.repeat import first_arrival

Taken = list[tuple[Route, Envelope]]  # an input, as the first step of each of its routes sees it

_ONLY_DELAY = (DELAY,)
# Looking up an enum's member is slow, and these are needed for every control.
_REPLACE, _CONTROL = Control.REPLACE, Outcome.CONTROL


def sort_into_routes(pipeline: Pipeline, inputs: list[Envelope], effects: Effects) -> dict[Route, list[Envelope]]:
    """Adds the marks, repeats and dead letters to the effects. An input that is a dead letter has no other effect."""
    batches: dict[Route, list[Envelope]] = defaultdict(list)
    known: dict[tuple[str, str], Candidates] = {}
    may_replace = pipeline.may_replace
    for message in inputs:
        attributes = message.attributes
        kind = message.subscription, attributes.get(MESSAGE_TYPE, "")
        reserved = _reserved_among(*attributes)
        name = attributes.get(AGGREGATION_ID)
        key = key_of(pipeline.name, kind[1], name) if name else None
        routes: list[Route] = []
        try:
            is_plain = not reserved or reserved == _ONLY_DELAY
            control = None if is_plain else _read_control(message)
            if key and control and control is not _REPLACE:
                _leave_marks(message, [(key, control)], effects)
                continue
            found = known.get(kind) or known.setdefault(kind, pipeline.candidates(*kind))
            if found.certain is None:
                routes, events = _matching(pipeline, found, message)
            else:
                routes, events = found.certain, found.control_events
            taken = _taken(pipeline, message, routes, key, reserved)
            if events or not is_plain or may_replace:
                taken = _with_controls(pipeline, message, taken, events, control, effects)
        except BadInput as error:
            route = error.route or (routes[0].name if routes else "")
            effects.dead.append(DeadLetter(keyed(pipeline, message, route), str(error), route))
        else:
            for each, entering in taken:
                batches[each].append(entering)
    return batches


def keyed(pipeline: Pipeline, message: Envelope, route: str) -> Envelope:
    """The input as it came, with the key that it has on this route, or else by its attributes."""
    message_type, name = message.attributes.get(MESSAGE_TYPE, ""), message.attributes.get(AGGREGATION_ID)
    if (its_route := pipeline.routes_by_name.get(route)) and its_route.key:
        try:
            message_type, name = route, its_route.key.name_for(message, "key")
        except StepFailed:
            name = None
    return replace(message, key=key_of(pipeline.name, message_type, name) if name else None)


@lru_cache(maxsize=1024)
def _reserved_among(*names: str) -> tuple[str, ...]:
    return tuple(filter(is_reserved, names))


def _read_control(message: Envelope) -> Control | None:
    check_readable(message)
    return control_of(message)


def _matching(pipeline: Pipeline, found: Candidates, message: Envelope) -> tuple[list[Route], list[ControlEvent]]:
    routes = []
    for route in found.routes:
        if _holds(route, message):
            routes.append(route)
            if not route.continues:
                break
    events = [event for event in found.control_events if _holds(event, message)]
    return routes if routes or events else [pipeline.default], events


def _holds(matcher: Route | ControlEvent, message: Envelope) -> bool:
    try:
        return not matcher.when or matcher.when(message)
    except StepFailed as failure:
        raise BadInput(f"when of {_named(matcher)}: {failure.reason}") from None


def _named(matcher: Route | ControlEvent) -> str:
    if isinstance(matcher, Route):
        return f"route {matcher.name!r}"
    return f"{matcher.control}-on of route {matcher.route!r}"


def _key_text(matcher: Route | ControlEvent, message: Envelope) -> str | None:
    if not matcher.key:
        return message.attributes.get(AGGREGATION_ID)
    try:
        return matcher.key.name_for(message, "key")
    except StepFailed as failure:
        raise BadInput(
            f"{_named(matcher)}: {failure.reason}", matcher.name if isinstance(matcher, Route) else ""
        ) from None


def _taken(
    pipeline: Pipeline, message: Envelope, routes: list[Route], key: bytes | None, reserved: Sequence[str]
) -> Taken:
    """With a due time and a key, and nothing reserved. A tick has its time already, and keeps the attribute for it."""
    attributes, published = message.attributes.copy(), message.publish_time
    for name in reserved:
        del attributes[name]
    if is_tick := message.fired:
        due: int | None = message.due
        attributes[TICK] = message.attributes.get(TICK, "")
    else:
        # What no route keeps may be anyone's event, with a `delay` that means something else.
        due = own_due(message) if reserved and routes and routes[0].steps else None
    taken = []
    for route in routes:
        if due is None and not route.gives_time and REPEAT not in message.attributes:
            raise no_time(message, route.name)
        at = published if due is None else due
        if route.delay is not None and at < published + route.delay and not is_tick:
            at = published + route.delay
        entering = Envelope(message.data, attributes, message.ordering_key, published, message.position, at, key)
        if route.key and (text := _key_text(route, message)):
            entering.attributes = attributes | {AGGREGATION_ID: text}
            entering.key = key_of(pipeline.name, route.name, text)
        taken.append((route, entering))
    return taken


def _with_controls(
    pipeline: Pipeline,
    message: Envelope,
    taken: Taken,
    events: list[ControlEvent],
    control: Control | None,
    effects: Effects,
) -> Taken:
    """Adds the input's marks, and its repeat if it is one. Returns what is left for the routes to run now."""
    if message.fired:  # a tick, whose controls took effect when its repeat came
        return taken
    marks = []
    for event in events:
        if not (text := _key_text(event, message)):
            raise no_key(message, _named(event))
        marks += [(key_of(pipeline.name, each, text), event.control) for each in event.key_types]
    for route, entering in taken:
        if entering.key and (control or route.replaces):
            marks.append((entering.key, _REPLACE))
        elif control:
            raise no_key(message, f"{CONTROL} 'replace'")
    if REPEAT in message.attributes and taken and taken[0][0].steps:
        (route, entering), *_ = taken
        if any(other.key != entering.key for _, other in taken):
            raise BadInput(f"{REPEAT} needs one key, and the routes that match give it several")
        if not entering.key:
            raise no_key(message, REPEAT)
        effects.arrivals.append(arrival := first_arrival(message, entering, route.name))
        effects.note(Outcome.RECEIVED, route.name, [arrival.member.message])
        taken = []
    _leave_marks(message, list(dict.fromkeys(marks)), effects)
    return taken


def _leave_marks(message: Envelope, marks: list[tuple[bytes, Control]], effects: Effects) -> None:
    for key, control in marks:
        effects.marks.append(Mark(key, message.position, 0, control))
        if control is not _REPLACE:
            effects.outcomes[_CONTROL, "", control].append(replace(message, key=key))
