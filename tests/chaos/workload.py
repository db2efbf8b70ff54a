"""The mixed load. Each input's body starts with its number, by which the checker knows it."""

import random
from dataclasses import dataclass, field

from jorel.connectors.pubsub.wire import PublishRequest

PROJECT = "projects/chaos"
INGRESS = f"{PROJECT}/topics/ingress-topic"
KINDS = ["plain", "ordered", "debounced", "aggregated", "cancelled", "summed"]


def config(generation):
    """Successive generations differ in every topic and in a limit, as a deploy might."""
    side = "ab"[generation % 2]
    return f"""
project-id: chaos
ingress-subscription: ingress-subs
default: {{topic-name: plain-{side}}}
routing:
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
    acked: float | None = None  # when an ack for it first reached the broker
    cancel: "Input | None" = None

    @property
    def due(self):
        return self.published + self.delay


@dataclass
class Workload:
    chance: random.Random
    inputs: list = field(default_factory=list)
    _to_cancel: list = field(default_factory=list)

    def next_request(self, count):
        request = PublishRequest(topic=INGRESS)
        for _ in range(count):
            number, (each, attributes) = len(self.inputs), self._next()
            self.inputs.append(each)
            ordering_key = each.key if each.kind == "ordered" else ""
            request.messages.add(
                data=b"[%d,%d]" % (number, each.amount), attributes=attributes, ordering_key=ordering_key
            )
        return request

    def _next(self):
        chance, number = self.chance, len(self.inputs)
        kind = chance.choice(KINDS)
        each = Input(kind, "", chance.choice([0, 0.5, 1, 2.5]))
        if kind == "ordered":
            each.key = f"line-{chance.randrange(20)}"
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
