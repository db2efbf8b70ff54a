"""From a checked config to the core's routes."""

import json
from hashlib import blake2b

from jorel.config.problems import DEFAULT_ROUTE
from jorel.config.schema import ConfigFile, DefaultRoute, MatchingRoute
from jorel.config.values import resource_path
from jorel.core.message import digest
from jorel.core.pipeline import Pipeline, Route
from jorel.core.plan import Destination
from jorel.core.steps.base import Step
from jorel.core.steps.send import Send
from jorel.core.windows.debounce import Debounce
from jorel.core.windows.reducers import Collect, First, Last
from jorel.core.windows.window import Window

DEFAULT_PIPELINE = "default"
VERSION_BYTES = 8


def build_pipeline(file: ConfigFile) -> Pipeline:
    builders = [_RouteBuilder(DEFAULT_PIPELINE, file.project_id, route) for route in [*file.routing, file.default]]
    *routing, default = [builder.route for builder in builders]
    return Pipeline(
        DEFAULT_PIPELINE,
        routing,
        default,
        file.dedup_window,
        file.catch_up_limit,
        {window.version: window for builder in builders for window in builder.windows},
        {builder.version: builder.definition for builder in builders if builder.windows},
    )


def rebuild_windows(definition: bytes) -> dict[bytes, Window]:
    """The window steps of a route that an earlier config defined."""
    stored = json.loads(definition)
    route = (DefaultRoute if stored["default"] else MatchingRoute).model_validate(stored["route"])
    return {window.version: window for window in _RouteBuilder(stored["pipeline"], stored["project"], route).windows}


class _RouteBuilder:
    def __init__(self, pipeline: str, project: str, route: DefaultRoute) -> None:
        types = route.message_type if isinstance(route, MatchingRoute) else []
        stored = {
            "pipeline": pipeline,
            "project": project,
            "default": type(route) is DefaultRoute,
            "route": route.source,
        }
        self.definition = json.dumps(stored).encode()
        self.version = blake2b(self.definition, digest_size=VERSION_BYTES).digest()
        self.windows: list[Window] = []
        self._name = name = route.name or (types[0] if types else DEFAULT_ROUTE)
        topics = list(dict.fromkeys(resource_path(project, "topic", topic) for topic in route.topic_name))
        step: Step = Send([Destination(name, topic, route.aggregation == "last") for topic in topics])
        step.label = "topic-name"
        if route.aggregation != "no":
            step = Window(
                f"{name}#0",
                self.version + bytes(1),
                digest(name, route.aggregation, route.format)[:8],
                Debounce(route.aggregation, route.max_wait, route.max_count, route.max_bytes),
                {"last": Last(), "all": Collect(route.format)}.get(route.aggregation, First()),
                [step],
                keyless_goes_alone=True,
            )
            step.label, step.route = "aggregation", name
            self.windows.append(step)
        self.route = Route(name, [step], topics, types, delay=route.delay, gives_time=route.delay is not None)
