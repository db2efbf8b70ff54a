"""The mixed load. Each input's body starts with its number, by which the checker knows it."""

import random
from dataclasses import dataclass, field

from jorel.connectors.pubsub.wire import PublishRequest

PROJECT = "projects/chaos"
INGRESS = f"{PROJECT}/topics/ingress-topic"
KINDS = [*["plain", "ordered", "debounced", "aggregated", "cancelled", "summed"] * 8, "hooked"]
KEYED = {"debounced", "aggregated", "cancelled", "summed"}


def config(generation, webhook):
    """Successive generations differ in every topic and in a limit, as a deploy might."""
    side = "ab"[generation % 2]
    return f"""
project-id: chaos
ingress-subscription: ingress-subs
sinks: {{hook: {{webhook: {{url: "{webhook}"}}}}}}
default: {{topic-name: plain-{side}}}
routing:
  - {{message-type: hooked, steps: [send: {{sink: hook}}]}}
  - {{message-type: stuck, topic-name: stuck-a}}
  - {{message-type: ordered, topic-name: ordered-a}}  # order is promised within one topic
  - {{message-type: debounced, topic-name: debounced-{side}, aggregation: last}}
  - message-type: aggregated
    topic-name: aggregated-{side}
    aggregation: all
    format: json
    max-count: {40 + generation % 7}
  - {{message-type: cancelled, topic-name: cancelled-{side}}}
  - message-type: summed
    steps: [{{window: {{type: fixed, size: 2s, reducer: {{sum: 'data[1]'}}}}}}]
    topic-name: summed-{side}
"""


@dataclass(slots=True)
class Input:
    kind: str
    key: str
    delay: float
    amount: int = 0
    published: float = 0.0
    offered: float = 0.0  # when Pub/Sub had it ready for delivery
    acked: float | None = None  # when an ack for it first reached the broker
    cancel: Input | None = None
    harmed: bool = False  # a fault was aimed at it, so it may be late

    @property
    def due(self):
        return self.published + self.delay

    @property
    def ready(self):
        return max(self.due, self.offered)


@dataclass
class Workload:
    chance: random.Random
    inputs: list = field(default_factory=list)
    _to_cancel: list = field(default_factory=list)

    def next_request(self, count):
        return self._request(self._next() for _ in range(count))

    def request_for(self, inputs):
        """For a fault's own inputs."""
        return self._request((each, {"message-type": each.kind, "delay": str(each.delay)}) for each in inputs)

    def _request(self, made):
        request = PublishRequest(topic=INGRESS)
        for each, attributes in made:
            data = b"[%d,%d]" % (len(self.inputs), each.amount)
            self.inputs.append(each)
            ordering_key = each.key if each.kind in ("ordered", "stuck") else ""
            request.messages.add(data=data, attributes=attributes, ordering_key=ordering_key)
        return request

    def _next(self):
        chance, number = self.chance, len(self.inputs)
        kind = chance.choice(KINDS)
        each = Input(kind, "", chance.choice([0, 0.5, 1, 2.5]))
        if kind == "ordered":
            each.key = f"line-{chance.randrange(20)}"
        elif kind == "debounced" and chance.random() < 0.3:  # keys whose windows close between their messages
            each.key, each.delay = f"rare-{chance.randrange(200)}", 1
        elif kind == "debounced":
            each.key, each.delay = f"product-{number // 600 + chance.randrange(20)}", 1
        elif kind == "aggregated":
            each.key = f"digest-{chance.randrange(30)}"
        elif kind == "summed":
            each.key, each.delay, each.amount = f"tenant-{chance.randrange(10)}", 0, chance.getrandbits(60)
        elif kind == "cancelled" and len(self._to_cancel) > chance.randrange(100):
            victim = self._to_cancel.pop(chance.randrange(len(self._to_cancel)))
            victim.cancel = Input("cancel", victim.key, 0)
            return victim.cancel, {"message-type": kind, "aggregation-id": victim.key, "jorel-control": "cancel"}
        elif kind == "cancelled":
            each.key, each.delay = f"order-{number}", 4
            self._to_cancel += [each] * (chance.random() < 0.6)
        attributes = {"message-type": kind, "delay": str(each.delay)}
        return each, attributes | ({"aggregation-id": each.key} if each.key and kind != "ordered" else {})
