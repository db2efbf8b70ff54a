"""A Pub/Sub that misbehaves on request, and keeps a record of all that it sees."""

import asyncio
import json
import time
from dataclasses import dataclass

from google.pubsub_v1 import types

from jorel.connectors.pubsub.wire import Code
from jorel.dev.broker import Refusal, rules
from tests.chaos.workload import INGRESS, PROJECT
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
        self._inputs, self._chance, self._requests = inputs, chance, []

    async def start(self):
        await super().start()
        await self.create_topic(types.Topic.pb()(name=INGRESS))
        path = f"{PROJECT}/subscriptions/ingress-subs"
        await self.create_subscription(types.Subscription.pb()(name=path, topic=INGRESS))
        self.ingress = self.subscriptions[path]

    def feed(self, request):
        now, chance = time.time_ns() // 1000, self._chance
        late = LAG * bool(self.lagging) + chance.uniform(0, 2) * bool(self.reordering)
        messages, together = list(request.messages), []
        ids = self.ids_for_request(len(messages))
        for message, each, name in zip(messages, self._inputs[-len(messages) :], ids, strict=True):
            message.message_id = name
            message.publish_time.FromMicroseconds(now)
            each.published, each.offered = now / 1e6, now / 1e6 + late
            if not message.ordering_key and chance.random() < _STRAGGLER_SHARE:
                each.offered += chance.uniform(3, 7)
                self._offer([message], each.offered - each.published)
            else:
                together.append(message)
        if self.reordering:
            chance.shuffle(together)
        self._offer(together, late)

    def _offer(self, messages, after):
        self.held_back += 1
        asyncio.get_running_loop().call_later(after, self._release, messages)

    def _release(self, messages):
        self.held_back -= 1
        self.ingress.offer(messages)

    async def publish(self, request):
        rules.check_publish(request)
        while self.hung and request.topic.endswith("/stuck-a"):
            await asyncio.sleep(0.2)
        lost = bool(self.losing_answers) and self._chance.random() < 0.3
        self._requests.append((time.time(), lost, request.SerializeToString()))
        if lost:
            raise Refusal(Code.UNAVAILABLE, "it landed, but this is all that the publisher hears")
        return types.PublishResponse.pb()()

    async def acknowledge(self, request):
        now, leases = time.time(), self.ingress._leases
        for ack_id in request.ack_ids:
            if lease := leases.get(ack_id):
                each = self._inputs[int(lease.entry.message.data[1:].partition(b",")[0])]
                each.acked = each.acked or now
        if self.losing_acks:
            self.ingress.modify_deadline([each for each in request.ack_ids if self._chance.random() < 0.3], 0)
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
