"""Where a config sends load messages. Only types are followed: a route with a `when` is taken not to match."""

from dataclasses import replace

from jorel.config import Config
from jorel.core.pipeline import Route
from jorel.core.times import SECOND
from jorel.dev.load.plan import Plan
from jorel.errors import JorelError


def topics_of(config: Config, message_type: str) -> set[str]:
    return {topic for route in _routes_of(config, message_type) for topic in route.topics}


def aggregating_type(config: Config) -> str:
    """A type that the keyed mode can use."""
    for name in [*(name for route in config.pipeline.routing for name in route.types), ""]:
        if _keeps_all(config, name):
            return name
    raise JorelError("--keys needs a route with `aggregation: all`, and the config has none")


def fitted(plan: Plan, config: Config) -> Plan:
    """The plan with no delay under its routes' own, which would count as lateness."""
    for name in plan.types:
        if plan.keys and not _keeps_all(config, name):
            raise JorelError(f"--keys needs a route with `aggregation: all`, and type {name!r} does not take one")
    least = max(route.delay or 0 for name in plan.types for route in _routes_of(config, name)) / SECOND
    return replace(plan, delays=tuple(max(delay, least) for delay in plan.delays))


def _routes_of(config: Config, message_type: str) -> list[Route]:
    found = config.pipeline.candidates(config.subscription_named(None), message_type)
    return [route for route in found.routes if not route.when] or [config.pipeline.default]


def _keeps_all(config: Config, message_type: str) -> bool:
    written = dict(zip(config.pipeline.routes, [*config.file.routing, config.file.default], strict=True))
    return all(str(written[route].aggregation) == "all" for route in _routes_of(config, message_type))
