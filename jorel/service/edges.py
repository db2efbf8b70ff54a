"""Which source a pipeline reads, and which sink a destination names."""

from collections.abc import Mapping, Sequence

from jorel.config import Config
from jorel.core.edges import PIPELINE, PublishFailed, Source
from jorel.core.feed import as_input
from jorel.core.message import Message
from jorel.pubsub.publisher import Publisher
from jorel.pubsub.subscriber import Subscriber
from jorel.pubsub.wire import Channel, open_channel
from jorel.service.running import RunningPipeline


class Edges:
    def __init__(self, config: Config, pipelines: Mapping[str, RunningPipeline]) -> None:
        self._pipelines = pipelines
        self._channels: dict[str, Channel] = {}
        self._publisher: Publisher | None = None
        if any(each.subscription or each.topics for each in config.all.values()):
            self._channel("publishing")  # so that missing credentials are found at start

    def source_of(self, config: Config) -> Source | None:
        return Subscriber(self._channel("pulling"), config.subscription) if config.subscription else None

    async def publish(self, destination: str, messages: Sequence[Message]) -> None:
        if destination.startswith(PIPELINE):
            if not (fed := self._pipelines.get(destination.removeprefix(PIPELINE))):
                raise PublishFailed(f"{destination} is not running")
            return await fed.ingest.store(PIPELINE, list(map(as_input, messages)))
        self._publisher = self._publisher or Publisher(self._channel("publishing"))
        return await self._publisher.publish(destination, messages)

    async def aclose(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    def _channel(self, purpose: str) -> Channel:
        """Opened when first needed, so that a config without Pub/Sub needs no credentials."""
        if purpose not in self._channels:
            self._channels[purpose] = open_channel()
        return self._channels[purpose]
