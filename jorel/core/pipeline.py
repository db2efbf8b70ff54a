"""From a batch of inputs to a plan: read each one's attributes, pick its routes, and run their steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from jorel.core.attributes import BadInput, check_readable, control_of, is_reserved, no_time, own_due
from jorel.core.message import AGGREGATION_ID, CONTROL, DEDUP_ID, DELAY, MESSAGE_TYPE, Message, digest, key_of
from jorel.core.plan import Control, DeadLetter, Outcome, Plan
from jorel.core.rate import Rate
from jorel.core.schedule import Schedule
from jorel.core.steps.base import Overgrown, Step, StepFailed, isolated, run_steps
from jorel.core.steps.remote import Endpoint, Remote
from jorel.core.steps.send import Send
from jorel.core.times import TEN_YEARS
from jorel.core.windows.window import Window

_MAX_REMEMBERED = 10_000


@dataclass(eq=False)
class Route:
    name: str
    steps: Sequence[Step]
    topics: Sequence[str]
    types: Sequence[str] = ()  # none means any
    when: Callable[[Message], bool] | None = None
    continues: bool = False
    delay: int | None = None
    gives_time: bool = False  # whether it takes a message that has no time of its own
    may_block: bool = False  # whether it calls a plugin or unzips
    rate: Rate | None = None
    expires_after: int | None = None


class RouteFailed(StepFailed):
    def __init__(self, route: Route, reason: str) -> None:
        super().__init__(reason)
        self.route = route.name


@dataclass(eq=False)
class Pipeline:
    name: str
    routing: Sequence[Route]
    default: Route
    dedup_window: int
    catch_up_limit: int
    windows: dict[bytes, Window]  # by version; those of earlier configs join as their open windows are met
    definitions: dict[bytes, bytes]  # what is stored of each route with a window or a remote step, by version
    trace_window: int
    dead_letter_topic: str | None
    schedules: Sequence[Schedule] = ()
    plugins: dict[str, int] = field(default_factory=dict)  # their versions, by name
    refusals: Callable[[object], Iterable[tuple[object, str]]] = lambda _: ()  # what stored config may not use
    remotes: dict[bytes, Remote] = field(default_factory=dict)  # by version, like windows
    _plain_names: set[str] = field(default_factory=set, init=False)  # attributes seen to pass through
    _delays: dict[str, int] = field(default_factory=dict, init=False)  # `delay` texts seen to be valid

    def __post_init__(self) -> None:
        self.routes = [*self.routing, self.default]
        self.windows_by_name = {window.name: window for window in self.windows.values()}
        self.remotes_by_name = {remote.name: remote for remote in self.remotes.values()}
        self.may_block = any(route.may_block for route in self.routes)
        self.routes_by_name = {route.name: route for route in self.routes}
        self._untyped = [route for route in self.routing if not route.types]
        self._by_type: dict[str, list[Route]] = {name: [] for route in self.routing for name in route.types}
        for route in self.routing:
            for name in route.types or self._by_type:
                self._by_type[name].append(route)
        # Where no condition has a say, a type's routes are known before any message comes.
        candidates = {"": self._untyped, **self._by_type}
        self._fixed = {
            name: self._match(routes, Message(b"", {}))
            for name, routes in candidates.items()
            if not any(route.when for route in routes)
        }

    def endpoint_of(self, remote: Remote) -> Endpoint:
        """Today's, if nothing else in its route has changed, so that mending an address frees what waits for it."""
        today = self.remotes_by_name.get(remote.name)
        return (today if today and today.shape == remote.shape else remote).endpoint

    def plans(self, inputs: list[Message], blank: Plan) -> Iterator[tuple[Plan, list[Message]]]:
        """The effects of inputs that are distinct and in publish order: one plan, unless that would be too large."""
        try:
            plan = self._plan(inputs, blank.draft())
        except Overgrown:
            plan = None
        if plan:
            yield plan, inputs
        else:
            yield from self.plans(inputs[: len(inputs) // 2], blank)
            yield from self.plans(inputs[len(inputs) // 2 :], blank)

    def plan(self, inputs: list[Message], now: int) -> Plan:
        """All of `plans` at once, for a batch that is known to be small."""
        [(plan, _)] = self.plans(inputs, Plan(now))
        return plan

    def _plan(self, inputs: list[Message], plan: Plan) -> Plan:
        plan.divisible = len(inputs) > 1

        def bury(message: Message, failure: StepFailed) -> list[Message]:
            route = failure.route if isinstance(failure, RouteFailed) else ""
            plan.dead.append(DeadLetter(self._keyed(message), failure.reason, route))
            return []

        isolated(self._run, inputs, plan, bury)
        if claimants := [message for message in inputs if DEDUP_ID in message.attributes]:
            dead = {letter.message.position for letter in plan.dead}
            plan.dedup_ids = {
                message.position: digest(self.name, *(message.attributes.get(name, "") for name in _DEDUP_SCOPE))
                for message in claimants
                if message.attributes[DEDUP_ID] and message.position not in dead
            }
        return plan

    def _run(self, inputs: list[Message], plan: Plan) -> list[Message]:
        for route, batch in self._route(inputs, plan).items():
            plan.outcomes[Outcome.RECEIVED, route.name] += batch
            try:
                passed = run_steps(route.steps, batch, plan)
            except StepFailed as failure:
                raise RouteFailed(route, str(failure)) from None
            if passed and not isinstance(route.steps[-1], Send):
                sent = {m.position for to, messages in plan.sends.items() if to.route == route.name for m in messages}
                plan.outcomes[Outcome.FILTERED, route.name] += [each for each in passed if each.position not in sent]
        return []

    def _route(self, inputs: list[Message], plan: Plan) -> dict[Route, list[Message]]:
        """Each route's messages, as its first step sees them: with a due time and a key, and nothing reserved."""
        batches: dict[Route, list[Message]] = defaultdict(list)
        plain, delays, fixed, by_type = self._plain_names, self._delays, self._fixed, self._by_type
        for message in inputs:
            attributes = message.attributes.copy()
            published = message.publish_time
            message_type = attributes.get(MESSAGE_TYPE, "")
            name = attributes.get(AGGREGATION_ID)
            key = key_of(self.name, message_type, name) if name else None
            routes = control = None
            try:
                delay = attributes.pop(DELAY, None)
                if (delay is None or delay in delays) and plain.issuperset(attributes):
                    due = None if delay is None else published + delays[delay]
                else:
                    check_readable(message)
                    if (control := control_of(message)) in (Control.CANCEL, Control.FLUSH):
                        self._control(control, message, plan)
                        continue
                    routes = self._match(by_type.get(message_type, self._untyped), message)
                    attributes, due = self._read(message)
                routes = (
                    routes
                    or fixed.get(message_type if message_type in by_type else "")
                    or self._match(by_type.get(message_type, self._untyped), message)
                )
                for route in routes if due is None else ():
                    if not route.gives_time:
                        routes = [route]
                        raise no_time(message, route.name)
            except BadInput as error:
                plan.dead.append(DeadLetter(self._keyed(message), str(error), routes[0].name if routes else ""))
                continue
            if control:
                plan.controls.append((control, self._keyed(message)))
            for route in routes:
                at = published if due is None else due
                if route.delay is not None and at < published + route.delay:
                    at = published + route.delay
                batches[route].append(
                    Message(message.data, attributes, message.ordering_key, published, message.position, at, key)
                )
        return batches

    def _read(self, message: Message) -> tuple[dict[str, str], int | None]:
        """The attributes that pass through, and the message's own due time. Remembers both for the next message."""
        due = own_due(message)
        attributes = {name: value for name, value in message.attributes.items() if not is_reserved(name)}
        if len(self._plain_names) + len(self._delays) > _MAX_REMEMBERED:
            self._plain_names.clear()
            self._delays.clear()
        self._plain_names.update(attributes)
        only_delay = len(attributes) == len(message.attributes) - 1 and DELAY in message.attributes
        if only_delay and due and 0 <= due - message.publish_time <= TEN_YEARS:
            self._delays[message.attributes[DELAY]] = due - message.publish_time
        return attributes, due

    def _match(self, candidates: list[Route], message: Message) -> list[Route]:
        routes = []
        for route in candidates:
            try:
                matches = route.when is None or route.when(message)
            except StepFailed as failure:
                raise BadInput(f"when of route {route.name!r}: {failure.reason}") from None
            if matches:
                routes.append(route)
                if not route.continues:
                    break
        return routes or [self.default]

    def _control(self, control: Control, message: Message, plan: Plan) -> None:
        message = self._keyed(message)
        plan.controls.append((control, message))
        plan.outcomes[Outcome.CONTROL, ""].append(message)

    def _keyed(self, message: Message) -> Message:
        name = message.attributes.get(AGGREGATION_ID)
        key = key_of(self.name, message.attributes.get(MESSAGE_TYPE, ""), name) if name else None
        return Message(
            message.data, message.attributes, message.ordering_key, message.publish_time, message.position, 0, key
        )


_DEDUP_SCOPE = (DEDUP_ID, MESSAGE_TYPE, CONTROL)
