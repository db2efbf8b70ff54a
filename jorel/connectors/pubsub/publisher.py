"""The sender that publishes to Pub/Sub topics."""

from collections.abc import Sequence

from jorel.connectors.contracts import Pace
from jorel.connectors.pubsub.wire import Channel, Code, PublishRequest, RpcError, describe, routing_header
from jorel.core.destination import Destination, DestinationFailed, Refused
from jorel.core.envelope import Envelope
from jorel.core.message import Message

_TIMEOUT = 20.0


class Publisher:
    pace = Pace()

    def __init__(self, channel: Channel) -> None:
        self._publish = channel.unary_unary("/google.pubsub.v1.Publisher/Publish", PublishRequest.SerializeToString)

    async def publish(self, destination: Destination, messages: Sequence[Envelope | Message]) -> None:
        """One request, tried once: a retry can repeat messages, so it is the caller's to decide."""
        request = PublishRequest(topic=str(destination))
        add = request.messages.add
        for message in messages:
            # Field by field, which takes half the time of keyword arguments.
            added = add()
            added.data, attributes = message.data, added.attributes
            if message.ordering_key:
                added.ordering_key = message.ordering_key
            for name, value in message.attributes.items():
                attributes[name] = value
        try:
            await self._publish(request, timeout=_TIMEOUT, metadata=routing_header("topic", request.topic))
        except RpcError as error:
            kind = Refused if error.code() == Code.INVALID_ARGUMENT else DestinationFailed
            raise kind(describe(error)) from None
