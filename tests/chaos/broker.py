"""A Pub/Sub that misbehaves on request, and keeps a record of all that it sees."""

import asyncio
import time
from dataclasses import dataclass

from google.pubsub_v1 import types

from jorel.connectors.pubsub.wire import Code
from jorel.dev.broker import Refusal, rules
from tests.chaos.workload import INGRESS, PROJECT
from tests.support.faulty_broker import FaultyBroker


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
        self.losing_acks = self.losing_answers = self.reordering = 0
        self.held_back = 0
        self._inputs, self._chance, self._requests = inputs, chance, []

    async def start(self):
        await super().start()
        await self.create_topic(types.Topic.pb()(name=INGRESS))
        path = f"{PROJECT}/subscriptions/ingress-subs"
        await self.create_subscription(types.Subscription.pb()(name=path, topic=INGRESS))
        self.ingress = self.subscriptions[path]

    def feed(self, request):
        now = time.time_ns() // 1000
        messages = list(request.messages)
        for message, each in zip(messages, self._inputs[-len(messages) :], strict=True):
            message.message_id = next(self.message_ids)
            message.publish_time.FromMicroseconds(now)
            each.published = now / 1e6
        if not self.reordering:
            return self.ingress.offer(messages)
        self._chance.shuffle(messages)
        self.held_back += 1
        asyncio.get_running_loop().call_later(self._chance.uniform(0, 2), self._release, messages)
        return None

    def _release(self, messages):
        self.held_back -= 1
        self.ingress.offer(messages)

    async def publish(self, request):
        rules.check_publish(request)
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

    def outputs(self):
        for at, lost, stored in self._requests:
            request = types.PublishRequest.pb().FromString(stored)
            kind = request.topic.rpartition("/")[2].partition("-")[0]
            for message in request.messages:
                yield Output(at, kind, message.data, dict(message.attributes), lost)
