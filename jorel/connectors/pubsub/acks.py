"""Acks and deadline extensions. Both are unary calls, the only form that exactly-once subscriptions confirm."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from jorel.connectors.pubsub.stream import within
from jorel.connectors.pubsub.wire import (
    AcknowledgeRequest,
    Channel,
    Code,
    ModifyAckDeadlineRequest,
    RpcError,
    describe,
    error_info,
    routing_header,
)
from jorel.outage import Outage

_MAX_IDS = 1_000
_MAX_BYTES = 500_000
_TIMEOUT = 5.0
_ACK_TRIES = 12
_GATHER = 0.4
_STEADY_BATCHES, _STEADY_WITHIN = 8, 1.0


class AckGathering:
    """A call costs much the same for any number of ids, so the small batches of steady traffic share one.

    The wait risks only a redelivery after a crash, which is recognised.
    """

    def __init__(self) -> None:
        self._recent = deque([-math.inf], _STEADY_BATCHES)
        self._ended = asyncio.Event()

    def add(self, *, may_wait: bool) -> None:
        """Tells of a batch that is ready. One that may not wait also ends the steady traffic."""
        self._recent.extend([time.monotonic()] if may_wait else [-math.inf] * _STEADY_BATCHES)
        if time.monotonic() - self._recent[0] > _STEADY_WITHIN:
            self.end()

    def end(self) -> None:
        self._ended.set()

    async def wait(self) -> None:
        await within(_GATHER, self._ended.wait)
        self._ended.clear()


class Acks:
    def __init__(self, channel: Channel, subscription: str) -> None:
        service = "/google.pubsub.v1.Subscriber"
        self._subscription = subscription
        self._ack = channel.unary_unary(f"{service}/Acknowledge", AcknowledgeRequest.SerializeToString)
        self._modify = channel.unary_unary(f"{service}/ModifyAckDeadline", ModifyAckDeadlineRequest.SerializeToString)
        self._outage = Outage("acknowledging", {"subscription": subscription})

    async def ack(self, ack_ids: list[str]) -> None:
        """An ack that is given up costs only a redelivery, which is recognised."""
        await self._send(self._ack, AcknowledgeRequest, ack_ids, _ACK_TRIES)

    async def extend(self, ack_ids: list[str], seconds: int) -> None:
        await self._send(self._modify, partial(ModifyAckDeadlineRequest, ack_deadline_seconds=seconds), ack_ids, 2)

    async def _send(self, method: Any, request: Callable[..., Any], ack_ids: list[str], tries: int) -> None:
        async def send(part: list[str]) -> None:
            header = routing_header("subscription", self._subscription)
            for _ in range(tries):
                try:
                    await method(
                        request(subscription=self._subscription, ack_ids=part), timeout=_TIMEOUT, metadata=header
                    )
                except RpcError as error:
                    if not (part := _worth_retrying(error, part)):
                        return
                    await asyncio.sleep(self._outage.failed(describe(error)))
                else:
                    self._outage.ended()
                    return

        step = min(_MAX_IDS, _MAX_BYTES // (max(map(len, ack_ids), default=0) + 4))
        await asyncio.gather(*(send(ack_ids[start : start + step]) for start in range(0, len(ack_ids), step)))


def _worth_retrying(error: RpcError, ack_ids: list[str]) -> list[str]:
    """An exactly-once subscription gives a verdict on each id that failed."""
    if (info := error_info(error)).reason == "EXACTLY_ONCE_ACKID_FAILURE":
        return [ack_id for ack_id, verdict in info.metadata.items() if verdict.startswith("TRANSIENT_")]
    return [] if error.code() == Code.INVALID_ARGUMENT else ack_ids
