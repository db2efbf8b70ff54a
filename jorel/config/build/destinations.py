"""Where a stored route sends to. This does not build the route, which could need plugins that are not installed."""

import json
from collections.abc import Iterator

from jorel.config.reading.graph import settings_in
from jorel.config.schema.values import resource_path
from jorel.core.destination import Destination, Feed, Sink, Topic


def destinations_in(definition: bytes) -> Iterator[Destination]:
    stored = json.loads(definition)
    for where, value in settings_in({"default": stored["route"]}):
        if isinstance(value, str):
            match [key for key in where if isinstance(key, str)]:
                case [*_, "topic-name"] | [*_, "send"] | [*_, "send", "topic"]:
                    yield Topic(resource_path(stored["project"], "topic", value))
                case [*_, "send", "sink"]:
                    yield Sink(value)
                case [*_, "send", "pipeline"]:
                    yield Feed(value)
