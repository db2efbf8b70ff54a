"""From a checked config to the core's routes."""

import json
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from pydantic import ValidationError

from jorel.config.build.plugin_settings import migrate_settings, plugin_versions
from jorel.config.build.steps import StepBuilder
from jorel.config.reading.problems import DEFAULT_ROUTE, implied_name, schema_problems
from jorel.config.schema.expressions import STORED
from jorel.config.schema.file import DefaultRoute, DropRoute, MatchingRoute, PipelineSpec
from jorel.config.schema.matchers import Matchers
from jorel.config.schema.steps import flattened
from jorel.config.schema.values import resource_path
from jorel.core.destination import Topic
from jorel.core.effects import Control
from jorel.core.pipeline import ControlEvent, Pipeline, Route
from jorel.core.plugin_versions import NeedsAttention
from jorel.core.routing import repeat_window
from jorel.core.steps.remote import Remote
from jorel.core.windows.step import WindowStep

VERSION_BYTES = 8


def build_pipeline(name: str, project: str, file: PipelineSpec) -> Pipeline:
    routes, definitions = [], {}
    windows: dict[bytes, WindowStep] = {}
    remotes: dict[bytes, Remote] = {}
    for spec in [*file.routing, file.default]:
        route, builder, definition = _build_route(name, project, spec)
        routes.append(route)
        if builder.windows or builder.remotes:
            windows |= builder.windows
            remotes |= builder.remotes
            definitions[builder.version] = definition
    pipeline = Pipeline(
        name,
        routes[:-1],
        routes[-1],
        file.dedup_window,
        file.catch_up_limit,
        file.trace_window,
        Topic(resource_path(project, "topic", file.dead_letter_topic)) if file.dead_letter_topic else None,
        windows,
        remotes,
        definitions,
        _paths(project, file.ingress_subscription),
        schedules=[spec.build() for spec in file.schedules],
        plugins=plugin_versions(file.source),
    )
    windows |= {step.version: step for step in (repeat_window(pipeline, route.name) for route in routes)}
    return pipeline


def rebuild_route(current: Pipeline, version: bytes, definition: bytes) -> tuple[StepBuilder, bytes]:
    """The steps of a route that an earlier config defined, and its definition with any settings migrated."""
    stored = json.loads(definition)
    section = {"default": stored["route"]}
    for _, reason in current.refusals(section):
        raise NeedsAttention(f"an open window's route cannot be loaded: {reason}")
    migrate_settings(section, stored["plugins"])
    try:
        spec = (DefaultRoute if stored["default"] else MatchingRoute).model_validate(stored["route"], context=STORED)
    except ValidationError as error:
        raise NeedsAttention(f"an open window's route cannot be loaded: {next(schema_problems(error))[1]}") from None
    return _build_route(stored["pipeline"], stored["project"], spec, version)[1:]


def _build_route(
    pipeline: str, project: str, spec: DefaultRoute, version: bytes | None = None
) -> tuple[Route, StepBuilder, bytes]:
    matching = spec if isinstance(spec, MatchingRoute) else None
    matchers = _matchers(project, matching)
    name = spec.name or implied_name(spec.source if matching else {}) or DEFAULT_ROUTE
    stored = {"pipeline": pipeline, "project": project, "default": not matching, "route": spec.source}
    definition = json.dumps(stored | {"plugins": plugin_versions({"default": spec.source})}).encode()
    without_endpoints = json.dumps(json.loads(definition, object_hook=lambda each: each | {"remote": None})).encode()
    builder = StepBuilder(pipeline, project, name, version or _hashed(definition), _hashed(without_endpoints))
    route = Route(
        name,
        builder.route_steps(spec),
        list(builder.destinations),
        spec.key,
        spec.replace,
        [
            ControlEvent(
                control,
                name,
                event.key or spec.key,
                [name] if spec.key else matchers["types"],
                **_matchers(project, event),
            )
            for control, events in ((Control.CANCEL, spec.cancel_on), (Control.FLUSH, spec.flush_on))
            for event in events
        ],
        bool(matching and matching.continue_),
        spec.delay,
        gives_time=spec.delay is not None or any(step.sets_due or step.window for step in flattened(spec.steps)),
        has_delay_step=any(step.sets_due for step in flattened(spec.steps)),
        may_block=builder.may_block,
        expands=builder.expands,
        rate=spec.rate_limit,
        rate_is_per_group=bool(spec.rate_limit_by),
        expires_after=spec.expires_after,
        max_attempts=spec.max_attempts,
        **matchers,
    )
    if isinstance(spec, DropRoute) or spec.until:
        route = replace(route, gives_time=True)
    return route, builder, definition


def _matchers(project: str, spec: Matchers | None) -> dict[str, Any]:
    if not spec:
        return {}
    when = spec.when.holds if spec.when else None
    return {"types": spec.message_type or [], "subscriptions": _paths(project, spec.subscription), "when": when}


def _paths(project: str, subscriptions: list[str] | None) -> list[str]:
    return [resource_path(project, "subscription", name) for name in subscriptions or ()]


def _hashed(text: bytes) -> bytes:
    return blake2b(text, digest_size=VERSION_BYTES).digest()
