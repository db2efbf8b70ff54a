"""A pipeline and its routes, as a config describes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from jorel.core.destination import Destination, Topic
from jorel.core.effects import Control
from jorel.core.envelope import Envelope
from jorel.core.expressions.expression import Expression
from jorel.core.rate import Rate
from jorel.core.schedule import Schedule
from jorel.core.steps.base import Step
from jorel.core.steps.remote import Endpoint, Remote
from jorel.core.windows.step import WindowsByVersion, WindowStep


@dataclass(frozen=True, eq=False, kw_only=True)
class Matcher:
    types: Sequence[str] = ()  # none means any, here and in `subscriptions`
    subscriptions: Sequence[str] = ()
    when: Callable[[Envelope], bool] | None = None

    def may_take(self, subscription: str, message_type: str) -> bool:
        return message_type in (self.types or [message_type]) and subscription in (self.subscriptions or [subscription])


@dataclass(frozen=True, eq=False)
class ControlEvent(Matcher):
    """Events that act as a control on a route's keys: an entry of its `cancel-on` or `flush-on`."""

    control: Control
    route: str
    key: Expression | None  # by default, the event's aggregation-id
    key_types: Sequence[str]


@dataclass(frozen=True, eq=False)
class Route(Matcher):
    name: str
    steps: Sequence[Step]  # none for a default that drops
    destinations: Sequence[Destination]  # of all its sends
    key: Expression | None = None
    replaces: bool = False
    control_events: Sequence[ControlEvent] = ()
    continues: bool = False
    delay: int | None = None
    gives_time: bool = False  # whether it takes a message that has no time of its own
    has_delay_step: bool = False
    may_block: bool = False  # whether its steps can take long, and so run in a thread
    expands: bool = False  # whether they can make far more of a message than they take in
    rate: Rate | None = None
    rate_is_per_group: bool = False  # it applies to each `Envelope.rate_group`, and not to the whole route
    expires_after: int | None = None
    max_attempts: int | None = None

    @property
    def topics(self) -> list[str]:
        return [each.path for each in self.destinations if isinstance(each, Topic)]


class Candidates(NamedTuple):
    """What an input can match, going by its subscription and type alone."""

    routes: list[Route]  # in order
    control_events: list[ControlEvent]
    certain: list[Route] | None  # its routes, if no condition has a say
    slow: frozenset[str]  # the names of those whose expressions or steps can take long


@dataclass(frozen=True, eq=False)
class Pipeline:
    name: str
    routing: Sequence[Route]
    default: Route
    dedup_window: int
    catch_up_limit: int
    trace_window: int
    dead_letter_topic: Topic | None
    windows: WindowsByVersion
    remotes: Mapping[bytes, Remote]  # by version
    definitions: Mapping[bytes, bytes]  # what is stored of each route with a window or a remote step, by version
    subscriptions: Sequence[str] = ()
    schedules: Sequence[Schedule] = ()
    plugins: Mapping[str, int] = field(default_factory=dict)  # their versions, by name
    refusals: Callable[[object], Iterable[tuple[object, str]]] = lambda _: ()  # what stored config may not use

    @cached_property
    def routes(self) -> list[Route]:
        return [*self.routing, self.default]

    @cached_property
    def routes_by_name(self) -> dict[str, Route]:
        return {route.name: route for route in self.routes}

    def candidates(self, subscription: str, message_type: str) -> Candidates:
        kind = subscription, message_type if message_type in self._types else ""
        if not (found := self._candidates.get(kind)):
            found = self._candidates[kind] = self._find_candidates(*kind)
        return found

    @cached_property
    def windows_by_name(self) -> dict[str, WindowStep]:
        return {step.name: step for step in self.windows.values()}

    @cached_property
    def remotes_by_name(self) -> dict[str, Remote]:
        return {step.name: step for step in self.remotes.values()}

    @cached_property
    def may_block(self) -> bool:
        return any(map(_is_slow, self.routes)) or any(map(_is_slow, self._control_events))

    @cached_property
    def may_replace(self) -> bool:
        return any(route.replaces for route in self.routes)

    def endpoint_of(self, step: Remote) -> Endpoint:
        """Today's, if nothing else in its route has changed, so that mending an address frees what waits for it."""
        today = self.remotes_by_name.get(step.name)
        return (today if today and today.rest_of_route == step.rest_of_route else step).endpoint

    @cached_property
    def _control_events(self) -> list[ControlEvent]:
        return [event for route in self.routes for event in route.control_events]

    @cached_property
    def _types(self) -> set[str]:
        return {name for each in (*self.routing, *self._control_events) for name in each.types}

    @cached_property
    def _candidates(self) -> dict[tuple[str, str], Candidates]:
        return {}

    def _find_candidates(self, subscription: str, message_type: str) -> Candidates:
        events = [each for each in self._control_events if each.may_take(subscription, message_type)]
        routes = []
        for route in self.routing:
            if route.may_take(subscription, message_type):
                routes.append(route)
                if not route.when and not route.continues:
                    break
        matchers: list[Matcher] = [*routes, *events]
        reached = [*routes, self.default] if all(each.when for each in matchers) else routes
        # Control events go by another name than their route, so that they never wait for its steps.
        slow = [each.name for each in reached if _is_slow(each)] + [" controls" for each in events if _is_slow(each)]
        return Candidates(routes, events, None if any(each.when for each in matchers) else reached, frozenset(slow))


def _is_slow(matcher: Route | ControlEvent) -> bool:
    return bool(matcher.when or matcher.key or (isinstance(matcher, Route) and matcher.may_block))
