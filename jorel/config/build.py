"""From a checked config to the core's routes."""

import json
from hashlib import blake2b

from jorel.config.build_steps import StepBuilder
from jorel.config.problems import DEFAULT_ROUTE
from jorel.config.schema import DefaultRoute, MatchingRoute, PipelineSpec
from jorel.config.steps import flattened
from jorel.config.values import resource_path
from jorel.core.pipeline import Pipeline, Route
from jorel.core.windows.window import Window

VERSION_BYTES = 8


def build_pipeline(name: str, project: str, file: PipelineSpec) -> Pipeline:
    routes, definitions = [], {}
    windows: dict[bytes, Window] = {}
    for spec in [*file.routing, file.default]:
        route, builder, definition = _build_route(name, project, spec)
        routes.append(route)
        if builder.windows:
            windows |= builder.windows
            definitions[builder.version] = definition
    return Pipeline(
        name,
        routes[:-1],
        routes[-1],
        file.dedup_window,
        file.catch_up_limit,
        windows,
        definitions,
        file.trace_window,
        file.dead_letter_topic and resource_path(project, "topic", file.dead_letter_topic),
        schedules=[spec.build() for spec in file.schedules],
    )


def rebuild_windows(definition: bytes) -> tuple[dict[bytes, Window], bool]:
    """The window steps of a route that an earlier config defined, and whether they may block."""
    stored = json.loads(definition)
    spec = (DefaultRoute if stored["default"] else MatchingRoute).model_validate(stored["route"])
    route, builder, _ = _build_route(stored["pipeline"], stored["project"], spec)
    return builder.windows, route.may_block


def _build_route(pipeline: str, project: str, spec: DefaultRoute) -> tuple[Route, StepBuilder, bytes]:
    matching = spec if isinstance(spec, MatchingRoute) else None
    types = (matching and matching.message_type) or []
    name = spec.name or (types[0] if types else DEFAULT_ROUTE)
    stored = {"pipeline": pipeline, "project": project, "default": not matching, "route": spec.source}
    definition = json.dumps(stored).encode()
    builder = StepBuilder(pipeline, project, name, blake2b(definition, digest_size=VERSION_BYTES).digest())
    route = Route(
        name,
        builder.route_steps(spec),
        list(builder.topics),
        types,
        matching.when.holds if matching and matching.when else None,
        bool(matching and matching.continue_),
        spec.delay,
        gives_time=spec.delay is not None or any(step.delay or step.window for step in flattened(spec.steps)),
        may_block=builder.may_block,
        rate=spec.rate_limit,
        expires_after=spec.expires_after,
    )
    return route, builder, definition
