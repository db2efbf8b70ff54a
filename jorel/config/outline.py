"""What replicas and commands need to know of a pipeline that they have not loaded."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from jorel.config.load import Config
from jorel.config.reading.graph import FILE_ONLY, cycle_in, describe_cycle, sends_to

_NOT_SETTINGS = (*FILE_ONLY, "name", "default", "routing", "tests")


class Outline(Struct):
    subscription: str  # the first
    source: str  # the kind of any other source
    feeds: list[str]
    topics: list[str]
    sinks: list[str]
    routes: dict[str, dict[str, Any]]  # as typed, in the order in which they match
    settings: dict[str, Any]
    further_subscriptions: list[str] = []

    @property
    def subscriptions(self) -> list[str]:
        return [self.subscription, *self.further_subscriptions] if self.subscription else []


def outline_of(config: Config) -> Outline:
    spec = config.file
    typed = json.loads(json.dumps(spec.source))  # as plain text
    feeds, sinks = (sorted({name for _, name in sends_to(kind, (), typed)}) for kind in ("pipeline", "sink"))
    routes = [*(typed.get("routing") or ()), json.loads(json.dumps(spec.default.source))]
    return Outline(
        config.subscription_named(None),
        next(iter(typed["source"]), "") if "source" in typed else "",
        feeds,
        [str(topic) for topic in config.topics],
        sinks,
        dict(zip(config.pipeline.routes_by_name, routes, strict=True)),
        {"project-id": config.project_id} | {key: typed[key] for key in typed if key not in _NOT_SETTINGS},
        list(config.pipeline.subscriptions[1:]),
    )


def conflicts(name: str, own: Outline, others: Mapping[str, Outline]) -> Iterator[str]:
    """Why this pipeline cannot run beside the others."""
    for other, outline in others.items():
        for shared in sorted(set(own.subscriptions) & set(outline.subscriptions)) if other != name else ():
            yield f"pipeline {other!r} reads {shared} too, so each would get a part"
    feeds = {other: outline.feeds for other, outline in others.items()} | {name: own.feeds}
    if cycle := cycle_in(feeds, name):
        yield describe_cycle(cycle)
