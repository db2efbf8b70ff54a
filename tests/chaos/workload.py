"""The mixed load. Each input's body starts with its number, by which the checker knows it."""

import random
from dataclasses import dataclass, field

from jorel.connectors.pubsub.wire import PublishRequest

PROJECT = "projects/chaos"
INGRESS = f"{PROJECT}/topics/ingress-topic"
SUBSCRIPTIONS = ("ingress-subs", "events-subs")
_BY_ATTRIBUTES = ["plain", "ordered", "debounced", "aggregated", "cancelled", "summed"]
_BY_EVENTS = ["expiring", "replaced", "paired", "spread", "limited"]
KINDS = [*_BY_ATTRIBUTES * 8, *_BY_EVENTS * 4, "hooked", "repeated"]
KEYED = {"debounced", "aggregated", "cancelled", "summed", "expiring", "replaced", "paired", "repeated"}
SPREAD, _MAX_WAIT = 2, 3  # seconds
LIMIT = 40  # a second, for each value
_REPEAT_KEYS = 100


def config(generation, webhook):
    """Successive generations differ in every topic and in a limit, as a deploy might."""
    side = "ab"[generation % 2]
    return f"""
project-id: chaos
ingress-subscription: [{", ".join(SUBSCRIPTIONS)}]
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
  - message-type: expiring
    key: data[1]
    delay: 4s
    topic-name: expiring-{side}
    cancel-on: {{subscription: events-subs, message-type: payment, when: attributes.state == "paid"}}
  - {{message-type: replaced, key: 'data[1]', replace: true, topic-name: replaced-{side}}}
  - message-type: repeated
    topic-name: repeated-{side}
    cancel-on: {{subscription: events-subs, message-type: unsubscribed}}
  - message-type: paired
    topic-name: paired-{side}
    aggregation: all
    format: json
    until: members.exists(m, m.data[1] == 1) && members.exists(m, m.data[1] == 2)
    max-wait: {_MAX_WAIT}s
  - {{message-type: spread, steps: [spread: {SPREAD}s], topic-name: spread-{side}}}
  - {{message-type: limited, rate-limit: {LIMIT}/s, rate-limit-by: 'data[1]', topic-name: limited-{side}}}
"""


@dataclass(slots=True)
class Input:
    kind: str
    key: str
    delay: float  # or a repeat's period, or the max-wait of half a pair
    amount: int = 0  # the body's second number, which some routes take for a key
    published: float = 0.0
    offered: float = 0.0  # when Pub/Sub had it ready for delivery
    acked: float | None = None  # when an ack for it first reached the broker
    cancel: Input | None = None
    harmed: bool = False  # a fault was aimed at it, so it may be late
    subscription: str = SUBSCRIPTIONS[0]
    partner: Input | None = None  # the second half of its pair
    alive_at: float | None = None  # a time after which this repeat was left to tick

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
    repeats: dict = field(default_factory=dict)  # by key, the number of the repeat that has not been ended
    _to_cancel: list = field(default_factory=list)
    _to_pay: list = field(default_factory=list)
    _to_pair: list = field(default_factory=list)

    def next_request(self, count):
        return self._request(self._next() for _ in range(count))

    def request_for(self, inputs):
        """For a fault's own inputs."""
        return self._request((each, {"message-type": each.kind, "delay": str(each.delay)}) for each in inputs)

    def request_to_end_repeats(self):
        """On every key, so that a repeat which has outlived its cancel does not keep the campaign from ending."""
        return self._request(self._unsubscribe(f"report-{number}") for number in range(_REPEAT_KEYS))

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
        if make := {"expiring": self._expiring, "paired": self._paired, "repeated": self._repeated}.get(kind):
            return make(number)
        each = Input(kind, "", chance.choice([0, 0.5, 1, 2.5]))
        if kind == "ordered":
            each.key = f"line-{chance.randrange(20)}"
        elif kind == "debounced" and chance.random() < 0.3:  # keys whose windows close between their messages
            each.key, each.delay = f"rare-{chance.randrange(200)}", 1
        elif kind == "debounced":
            each.key, each.delay = f"product-{number // 600 + chance.randrange(20)}", 1
        elif kind == "replaced":
            each.amount, each.delay = number // 600 + chance.randrange(40), 1
            each.key = f"device-{each.amount}"
        elif kind == "limited":
            each.amount = chance.randrange(1, 5_000)
        elif kind == "aggregated":
            each.key = f"digest-{chance.randrange(30)}"
        elif kind == "summed":
            each.key, each.delay, each.amount = f"tenant-{chance.randrange(10)}", 0, chance.getrandbits(60)
        elif kind == "cancelled" and (victim := self._some_of(self._to_cancel)):
            victim.cancel = Input("cancel", victim.key, 0)
            return victim.cancel, {"message-type": kind, "aggregation-id": victim.key, "jorel-control": "cancel"}
        elif kind == "cancelled":
            each.key, each.delay = f"order-{number}", 4
            self._to_cancel += [each] * (chance.random() < 0.6)
        attributes = {"message-type": kind, "delay": str(each.delay)}
        is_named = each.key and kind not in ("ordered", "replaced")
        return each, attributes | ({"aggregation-id": each.key} if is_named else {})

    def _some_of(self, waiting):
        """One of them, the likelier the more there are."""
        return waiting.pop(self.chance.randrange(len(waiting))) if len(waiting) > self.chance.randrange(100) else None

    def _expiring(self, number):
        """An order, or a payment for one. A declined payment cancels nothing, and is left to the default route."""
        if not (order := self._some_of(self._to_pay)):
            order = Input("expiring", f"order-{number}", 4, amount=number)
            self._to_pay += [order] * (self.chance.random() < 0.7)
            return order, {"message-type": "expiring"}
        payment = Input("plain", order.key, 0, amount=order.amount, subscription=SUBSCRIPTIONS[1])
        if self.chance.random() < 0.2:
            return payment, {"message-type": "payment", "state": "declined", "delay": "0"}
        order.cancel, payment.kind = payment, "cancel"
        return payment, {"message-type": "payment", "state": "paid"}

    def _paired(self, number):
        if first := self._some_of(self._to_pair):
            each = first.partner = Input("paired", first.key, _MAX_WAIT, amount=2, subscription=SUBSCRIPTIONS[1])
        else:
            each = Input("paired", f"pair-{number}", _MAX_WAIT, amount=1)
            self._to_pair += [each] * (self.chance.random() < 0.7)
        return each, {"message-type": "paired", "aggregation-id": each.key}

    def _repeated(self, number):
        """Makes a key's repeat, or replaces it, or cancels it."""
        key, period = f"report-{self.chance.randrange(_REPEAT_KEYS)}", self.chance.choice([1, 1.5])
        if key in self.repeats and self.chance.random() < 0.5:
            return self._unsubscribe(key)
        self.repeats[key] = number
        attributes = {"message-type": "repeated", "aggregation-id": key, "jorel-repeat": f"{period}s"}
        return Input("repeated", key, period), attributes

    def _unsubscribe(self, key):
        self.repeats.pop(key, None)
        each = Input("unsubscribed", key, 0, subscription=SUBSCRIPTIONS[1])
        return each, {"message-type": each.kind, "aggregation-id": key}
