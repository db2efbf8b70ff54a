"""A Pub/Sub that misbehaves on request, and keeps a record of all that it sees."""

import asyncio
import json
import time
from dataclasses import dataclass

from google.pubsub_v1 import types

from jorel.connectors.pubsub.wire import Code
from jorel.dev.broker import Refusal, rules
from tests.chaos.workload import INGRESS, PROJECT, SUBSCRIPTIONS
from tests.support.faulty_broker import FaultyBroker

LAG = 5
_STRAGGLER_SHARE = 0.01


@dataclass(slots=True)
class Output:
    at: float
    kind: str
    data: bytes
    attributes: dict
    answer_lost: bool


class ChaosBroker(FaultyBroker):
    def __init__(self, inputs, chance):
        super().__init__()
        self.losing_acks = self.losing_answers = self.reordering = self.lagging = 0
        self.roughness.latency, self.held_back = 0.02, 0
        self.hung, self.poisoned, self._posts = 0, set(), []
        self.last_ticks = {}  # by the number of each repeat
        self._inputs, self._chance, self._requests = inputs, chance, []

    async def start(self):
        await super().start()
        await self.create_topic(types.Topic.pb()(name=INGRESS))
        for name in SUBSCRIPTIONS:
            await self.create_subscription(types.Subscription.pb()(name=_path(name), topic=INGRESS))

    @property
    def unacked(self):
        return self.held_back + sum(each.unacked for each in self.subscriptions.values())

    def feed(self, request, straggler_share=_STRAGGLER_SHARE):
        now, chance = time.time_ns() // 1000, self._chance
        late = LAG * bool(self.lagging) + chance.uniform(0, 2) * bool(self.reordering)
        messages, together = list(request.messages), {name: [] for name in SUBSCRIPTIONS}
        ids = self.ids_for_request(len(messages))
        for message, each, name in zip(messages, self._inputs[-len(messages) :], ids, strict=True):
            message.message_id = name
            message.publish_time.FromMicroseconds(now)
            each.published, each.offered = now / 1e6, now / 1e6 + late
            if not message.ordering_key and chance.random() < straggler_share:
                each.offered += chance.uniform(3, 7)
                self._offer(each.subscription, [message], each.offered - each.published)
            else:
                together[each.subscription].append(message)
        for subscription, share in together.items():
            if self.reordering:
                chance.shuffle(share)
            self._offer(subscription, share, late)

    def _offer(self, subscription, messages, after):
        self.held_back += len(messages)
        asyncio.get_running_loop().call_later(after, self._release, subscription, messages)

    def _release(self, subscription, messages):
        self.held_back -= len(messages)
        self.subscriptions[_path(subscription)].offer(messages)

    async def publish(self, request):
        rules.check_publish(request)
        while self.hung and request.topic.endswith("/stuck-a"):
            await asyncio.sleep(0.2)
        lost = bool(self.losing_answers) and self._chance.random() < 0.3
        self._requests.append((time.time(), lost, request.SerializeToString()))
        if "/repeated-" in request.topic:
            self.last_ticks |= {_number_of(message): time.time() for message in request.messages}
        if lost:
            raise Refusal(Code.UNAVAILABLE, "it landed, but this is all that the publisher hears")
        return types.PublishResponse.pb()()

    async def acknowledge(self, request):
        now, subscription = time.time(), self.subscriptions[request.subscription]
        for ack_id in request.ack_ids:
            if lease := subscription._leases.get(ack_id):
                each = self._inputs[_number_of(lease.entry.message)]
                each.acked = each.acked or now
        if self.losing_acks:
            subscription.modify_deadline([each for each in request.ack_ids if self._chance.random() < 0.3], 0)
        return await super().acknowledge(request)

    async def answer_webhook(self, request, body):
        if json.loads(body)[0] in self.poisoned:
            return 500
        self._posts.append(Output(time.time(), "hooked", body, {"jorel-id": request.headers["jorel-id"]}, False))
        return 200

    def outputs(self):
        yield from self._posts
        for at, lost, stored in self._requests:
            request = types.PublishRequest.pb().FromString(stored)
            kind = request.topic.rpartition("/")[2].partition("-")[0]
            for message in request.messages:
                yield Output(at, kind, message.data, dict(message.attributes), lost)


def _path(subscription):
    return f"{PROJECT}/subscriptions/{subscription}"


def _number_of(message):
    return int(message.data[1:].partition(b",")[0])
