"""From a checked config to the core's routes."""

from jorel.config.problems import DEFAULT_ROUTE
from jorel.config.schema import ConfigFile, DefaultRoute, MatchingRoute
from jorel.config.values import resource_path
from jorel.core.pipeline import Pipeline, Route
from jorel.core.plan import Destination
from jorel.core.steps.send import Send

DEFAULT_PIPELINE = "default"


def build_pipeline(file: ConfigFile) -> Pipeline:
    return Pipeline(
        DEFAULT_PIPELINE,
        [_route(route, file.project_id) for route in file.routing],
        _route(file.default, file.project_id),
        file.dedup_window,
        file.catch_up_limit,
    )


def _route(route: DefaultRoute, project: str) -> Route:
    types = route.message_type if isinstance(route, MatchingRoute) else []
    name = route.name or (types[0] if types else DEFAULT_ROUTE)
    topics = list(dict.fromkeys(resource_path(project, "topic", topic) for topic in route.topic_name))
    send = Send([Destination(name, topic) for topic in topics])
    send.label = "topic-name"
    return Route(name, [send], topics, types, delay=route.delay, gives_time=route.delay is not None)
