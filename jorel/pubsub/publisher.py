from collections.abc import Sequence

from jorel.core.message import Message
from jorel.pubsub.wire import Channel, Code, PublishRequest, RpcError, describe, routing_header

_TIMEOUT = 20.0


class PublishFailed(Exception):
    """The request may or may not have landed, and another try may work."""


class Refused(PublishFailed):
    """The topic will never take some message of the request. It does not say which."""


class Publisher:
    def __init__(self, channel: Channel) -> None:
        self._publish = channel.unary_unary("/google.pubsub.v1.Publisher/Publish", PublishRequest.SerializeToString)

    async def publish(self, topic: str, messages: Sequence[Message]) -> None:
        """One request, tried once: a retry can repeat messages, so it is the caller's to decide."""
        request = PublishRequest(topic=topic)
        add = request.messages.add
        for message in messages:
            add(data=message.data, attributes=message.attributes, ordering_key=message.ordering_key)
        try:
            await self._publish(request, timeout=_TIMEOUT, metadata=routing_header("topic", topic))
        except RpcError as error:
            kind = Refused if error.code() == Code.INVALID_ARGUMENT else PublishFailed
            raise kind(describe(error)) from None
