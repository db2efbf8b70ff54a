"""A pipeline and its routes, as a config describes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jorel.core.destination import Destination, Topic
from jorel.core.envelope import Envelope
from jorel.core.rate import Rate
from jorel.core.schedule import Schedule
from jorel.core.steps.base import Step
from jorel.core.steps.remote import Endpoint, Remote
from jorel.core.windows.step import WindowsByVersion, WindowStep


@dataclass(frozen=True, eq=False)
class Route:
    name: str
    steps: Sequence[Step]
    destinations: Sequence[Destination]  # of all its sends
    types: Sequence[str] = ()  # none means any
    when: Callable[[Envelope], bool] | None = None
    continues: bool = False
    delay: int | None = None
    gives_time: bool = False  # whether it takes a message that has no time of its own
    has_delay_step: bool = False
    may_block: bool = False  # whether its steps can take long, and so run in a thread
    rate: Rate | None = None
    rate_is_per_group: bool = False  # it applies to each `Envelope.rate_group`, and not to the whole route
    expires_after: int | None = None
    max_attempts: int | None = None

    @property
    def topics(self) -> list[str]:
        return [each.path for each in self.destinations if isinstance(each, Topic)]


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
    schedules: Sequence[Schedule] = ()
    plugins: Mapping[str, int] = field(default_factory=dict)  # their versions, by name
    refusals: Callable[[object], Iterable[tuple[object, str]]] = lambda _: ()  # what stored config may not use

    @cached_property
    def routes(self) -> list[Route]:
        return [*self.routing, self.default]

    @cached_property
    def routes_by_name(self) -> dict[str, Route]:
        return {route.name: route for route in self.routes}

    @cached_property
    def routing_by_type(self) -> dict[str, list[Route]]:
        """The routes that may take each named type, in order. Under the empty type are those that take any other."""
        by_type: dict[str, list[Route]] = {name: [] for route in self.routing for name in route.types} | {"": []}
        for route in self.routing:
            for name in route.types or by_type:
                by_type[name].append(route)
        return by_type

    @cached_property
    def windows_by_name(self) -> dict[str, WindowStep]:
        return {step.name: step for step in self.windows.values()}

    @cached_property
    def remotes_by_name(self) -> dict[str, Remote]:
        return {step.name: step for step in self.remotes.values()}

    @cached_property
    def may_block(self) -> bool:
        return any(self.slow_routes_by_type.values())

    @cached_property
    def slow_routes_by_type(self) -> dict[str, frozenset[str]]:
        """The names of those that each type can reach, and whose condition or steps can take long."""
        slow = {}
        for name, candidates in self.routing_by_type.items():
            reached = []
            for route in candidates:
                reached.append(route)
                if not route.when and not route.continues:
                    break
            if all(route.when for route in reached):
                reached.append(self.default)
            slow[name] = frozenset(route.name for route in reached if route.when or route.may_block)
        return slow

    def endpoint_of(self, step: Remote) -> Endpoint:
        """Today's, if nothing else in its route has changed, so that mending an address frees what waits for it."""
        today = self.remotes_by_name.get(step.name)
        return (today if today and today.rest_of_route == step.rest_of_route else step).endpoint
