"""Histories of messages on a virtual clock. Times are in ticks, short enough that no history looks like a backlog."""

import json
from base64 import b64decode
from collections import defaultdict
from dataclasses import dataclass

from hypothesis import strategies as st

from jorel.config import parse_config
from jorel.core.envelope import Envelope, position
from jorel.core.times import MILLISECOND, parse_instant
from jorel.simulator.simulator import Simulator

START = parse_instant("2030-01-01T00:00:00Z")
TICK = 10 * MILLISECOND
MODES = ["no", "last", "first", "leading", "all"]


def ticks(count):
    return f"{count * TICK}us"


def route(mode, max_wait=None, **keys):
    keys = {"topic_name": "out", "aggregation": mode, "max_wait": max_wait and ticks(max_wait)} | keys
    return {name.replace("_", "-"): value for name, value in keys.items() if value is not None}


def pipeline(default, *routing, **settings):
    file = {"project-id": "p", "ingress-subscription": "ingress-subs", "default": default, "routing": routing}
    return parse_config(json.dumps(file | {name.replace("_", "-"): each for name, each in settings.items()})).pipeline


def published(name, at, delay=10, key="k", *, data=None, ordering_key="", **attributes):
    """`name` is its message id, and its body unless `data` is given."""
    attributes = {"delay": None if delay is None else ticks(delay), "aggregation_id": key} | attributes
    attributes = {name.replace("_", "-"): str(value) for name, value in attributes.items() if value is not None}
    instant = START + at * TICK
    body = str(name).encode() if data is None else data
    return Envelope(body, attributes, ordering_key, instant, position(instant, str(name)))


def control(action, at, key="k", **attributes):
    return published(f"{action}-{at}", at, None, key, jorel_control=action, **attributes)


def on_time(*messages):
    """Deliveries, as (tick, batch), in which each message arrives as it is published."""
    batches = defaultdict(list)
    for message in messages:
        batches[(message.publish_time - START) // TICK].append(message)
    return sorted(batches.items())


def one_by_one(at, messages):
    return [(at, [message]) for message in messages]


@dataclass(order=True)
class Output:
    at: int
    topic: str
    data: bytes
    attribute_pairs: list
    ordering_key: str

    @classmethod
    def of(cls, instant, topic, message):
        at, topic = (instant - START) / TICK, topic.rpartition("/")[2]
        return cls(at, topic, message.data, sorted(message.attributes.items()), message.ordering_key)

    @property
    def attributes(self):
        return dict(self.attribute_pairs)

    @property
    def content(self):
        """The body, or a list of its members' bodies."""
        return members(self.data) if self.data.startswith(b"[") else self.data.decode()


def members(body):
    return [b64decode(each["data"]).decode() if isinstance(each, dict) else str(each) for each in json.loads(body)]


@dataclass
class Run:
    outputs: list
    dead: list
    outcomes: dict

    @property
    def timeline(self):
        return [(output.at, output.content) for output in self.outputs]

    def each(self, attribute):
        return [output.attributes.get(attribute) for output in self.outputs]


def simulate(config, deliveries):
    """`config` is a pipeline or a default route. What is delivered at a tick comes before that tick's timers."""
    simulator = Simulator(pipeline(config) if isinstance(config, dict) else config, START)
    sent = []
    for at, batch in deliveries:
        if (instant := START + at * TICK) > simulator.now:
            sent += simulator.run_until(instant - 1)
            simulator.now = instant
        simulator.receive(batch)
    sent += simulator.run_until()
    outputs = [Output.of(each.at, each.topic, each.message) for each in sent]
    return Run(outputs, simulator.dead, simulator.outcomes)


# Mostly plain messages, so that windows grow.
actions = st.sampled_from([None] * 9 + ["cancel", "flush", "replace"])
waits = st.none() | st.integers(1, 30)
counts = st.none() | st.integers(1, 7)
