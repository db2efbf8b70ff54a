"""One StreamingPull call."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from jorel.connectors.pubsub.wire import Code, StreamingPullResponse
from jorel.dev.broker import rules
from jorel.dev.broker.rules import Refusal
from jorel.dev.broker.subscription import Reader, Subscription


class Stream:
    def __init__(self, subscription: Subscription, first: Any) -> None:
        rules.check_deadline(first.stream_ack_deadline_seconds)
        self.subscription = subscription
        self._reader = Reader(
            first.stream_ack_deadline_seconds,
            first.max_outstanding_messages,
            first.max_outstanding_bytes,
            is_stream=True,
        )
        self._answers_pings = first.protocol_version >= 1
        self._owes_answer = False
        self._ending: Refusal | None = None
        self._apply(first)

    def end(self, refusal: Refusal | None = None) -> None:
        """As in production, a stream always ends in an error, and what it was given stays leased until its deadline."""
        self._ending = self._ending or refusal or Refusal(Code.UNAVAILABLE, "The stream was closed. Please try again.")
        self._reader.wake.set()

    async def responses(self, requests: AsyncIterator[Any]) -> AsyncGenerator[Any]:
        subscription, reader = self.subscription, self._reader
        properties = {
            "exactly_once_delivery_enabled": subscription.settings.enable_exactly_once_delivery,
            "message_ordering_enabled": subscription.settings.enable_message_ordering,
        }
        subscription.readers.append(reader)
        reading = asyncio.create_task(self._read(requests))
        try:
            while not self._ending:
                if subscription.deleted:
                    raise Refusal(Code.NOT_FOUND, "The subscription was deleted.")
                reader.wake.clear()
                response = StreamingPullResponse(subscription_properties=properties)
                if subscription.lease(reader, response) or self._owes_answer:
                    self._owes_answer = False
                    yield response
                else:
                    await reader.wake.wait()
            raise self._ending
        finally:
            subscription.readers.remove(reader)
            reading.cancel()

    async def _read(self, requests: AsyncIterator[Any]) -> None:
        try:
            async for request in requests:
                rules.check_later_stream_request(request)
                self._apply(request)
                if self._answers_pings and not request.ack_ids and not request.modify_deadline_ack_ids:
                    self._owes_answer = True
                    self._reader.wake.set()
        except Refusal as refusal:
            self.end(refusal)
        finally:
            self.end()

    def _apply(self, request: Any) -> None:
        rules.check_ack_request(request)
        ack_ids, deadlines = request.modify_deadline_ack_ids, request.modify_deadline_seconds
        rules.require(len(ack_ids) == len(deadlines), "Each ack id to modify needs one deadline.")
        if request.stream_ack_deadline_seconds:
            rules.check_deadline(request.stream_ack_deadline_seconds)
            self._reader.deadline_seconds = request.stream_ack_deadline_seconds
        self.subscription.acknowledge(request.ack_ids)
        for ack_id, seconds in zip(ack_ids, deadlines, strict=True):
            rules.check_deadline(seconds, least=0)
            self.subscription.modify_deadline([ack_id], seconds)
