"""Reads subscriptions for a person. It pulls rather than streams, so it takes no message that it will not show."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from google.pubsub_v1 import types

from jorel.connectors.pubsub.wire import (
    AcknowledgeRequest,
    Channel,
    Code,
    ModifyAckDeadlineRequest,
    RpcError,
    describe,
    routing_header,
)
from jorel.core.message import Message
from jorel.dev.traffic import alongside, wait_for
from jorel.errors import JorelError

_BATCH = 500


class Tap:
    def __init__(self, channel: Channel, show: Callable[[str, Message], None], limit: int | None) -> None:
        self.shown = 0
        self._channel, self._show, self._limit = channel, show, limit or math.inf
        self._settling = asyncio.Lock()

    async def run(self, subscriptions: list[str], stop: asyncio.Event, seconds: float | None) -> None:
        async with alongside(*(self._read(subscription, stop) for subscription in subscriptions)):
            await wait_for(stop, seconds)
            await self._settling.acquire()  # what was shown gets its ack, and nothing more is shown

    async def _read(self, subscription: str, stop: asyncio.Event) -> None:
        while (room := self._room()) > 0:
            answer = await self._call("Pull", types.PullRequest.pb()(subscription=subscription, max_messages=room))
            received = types.PullResponse.pb().FromString(answer).received_messages
            async with self._settling:
                room = self._room()  # another subscription may have used it up
                for each in received[:room]:
                    self._show(subscription, _message(each.message))
                    self.shown += 1
                ack_ids = [each.ack_id for each in received]
                if shown := ack_ids[:room]:
                    await self._call("Acknowledge", AcknowledgeRequest(subscription=subscription, ack_ids=shown))
                if surplus := ack_ids[room:]:
                    nack = ModifyAckDeadlineRequest(subscription=subscription, ack_ids=surplus, ack_deadline_seconds=0)
                    await self._call("ModifyAckDeadline", nack)
        stop.set()

    def _room(self) -> int:
        return int(min(_BATCH, self._limit - self.shown))

    async def _call(self, method: str, request: Any) -> bytes:
        call = self._channel.unary_unary(f"/google.pubsub.v1.Subscriber/{method}")
        header = routing_header("subscription", request.subscription)
        try:
            return bytes(await call(request.SerializeToString(), metadata=header, timeout=60))
        except RpcError as error:
            if error.code() == Code.DEADLINE_EXCEEDED:
                return b""
            advice = " (`jorel setup` creates one on each output topic)" if error.code() == Code.NOT_FOUND else ""
            raise JorelError(f"cannot read {request.subscription}: {describe(error)}{advice}") from None


def _message(raw: Any) -> Message:
    published = raw.publish_time.ToMicroseconds()
    return Message(raw.data, dict(raw.attributes), raw.ordering_key, published, raw.message_id)
