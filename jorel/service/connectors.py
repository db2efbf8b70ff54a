"""Which source a pipeline reads, and what sends to a destination. Only those in use are imported."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Protocol

from jorel.config import Config
from jorel.config.schema.connectors import SinkSpec, SourceSpec
from jorel.config.settings import Settings
from jorel.connectors.contracts import Pace, Sender, Source
from jorel.connectors.pubsub.publisher import Publisher
from jorel.connectors.pubsub.subscriber import Subscriber
from jorel.connectors.pubsub.wire import Channel, open_channel
from jorel.core.destination import Destination, DestinationFailed, Feed, Sink, Topic
from jorel.core.envelope import Envelope
from jorel.core.feed import FEEDS, as_input
from jorel.errors import JorelError
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage


class _NamedSink(Sender, Protocol):
    async def aclose(self) -> None: ...


class Connectors:
    def __init__(self, config: Config, pipelines: Mapping[str, RunningPipeline], storage: Storage) -> None:
        self._storage, self._feeds = storage, _Feeds(pipelines)
        self._pubsub: Channel | None = None
        self._sinks = {name: self._named_sink(name, spec) for name, spec in config.root.sinks.items()}
        if any(each.inputs or each.topics for each in config.all.values()):
            self._channel()  # so that missing credentials are found at start

    def sources_of(self, config: Config) -> list[Source]:
        if spec := config.file.source_:
            return [self._other_source(config, spec)]
        return [Subscriber(self._channel(), path) for path in config.inputs]

    def _other_source(self, config: Config, spec: SourceSpec) -> Source:
        now = self._storage.now
        if spec.jsonl:
            from jorel.connectors.jsonl import JsonLines
            from jorel.store.ingest import bookmarks

            run = self._storage.run
            return JsonLines(
                spec.jsonl.path, now, lambda name, change: run(bookmarks.update, config.name, name, change)
            )
        if spec.http:
            from jorel.connectors.http_source import HttpSource

            return HttpSource(spec.http, now)
        from jorel.connectors.plugins import PluginSource

        assert spec.plugin
        return PluginSource(spec.plugin.instance, now)

    def sender_to(self, destination: Topic | Sink | Feed) -> Sender:
        match destination:
            case Feed():
                return self._feeds
            case Sink(name):
                return self._sinks.get(name) or _Missing(f"this replica's config has no {destination}")
            case Topic():
                try:
                    return self._publisher
                except JorelError as error:  # a topic that only a managed pipeline or an earlier config names
                    return _Missing(str(error))

    async def aclose(self) -> None:
        for sink in self._sinks.values():
            await sink.aclose()
        if self._pubsub:
            await self._pubsub.close()

    def _named_sink(self, name: str, spec: SinkSpec) -> _NamedSink:
        if spec.webhook:
            from jorel.connectors.webhook import Webhook

            return Webhook(name, spec.webhook)
        if spec.plugin:
            from jorel.connectors.plugins import PluginSink

            return PluginSink(spec.plugin.instance)
        return self._terminal

    @cached_property
    def _terminal(self) -> _NamedSink:
        from jorel.connectors.terminal import Terminal

        return Terminal()

    @cached_property
    def _publisher(self) -> Publisher:
        return Publisher(self._channel())

    def _channel(self) -> Channel:
        """Opened when first needed, so that a config without Pub/Sub needs no credentials."""
        self._pubsub = self._pubsub or open_channel(endpoint=Settings().pubsub_endpoint)
        return self._pubsub


class _Feeds:
    pace = Pace(mixes_ordering_keys=True)

    def __init__(self, pipelines: Mapping[str, RunningPipeline]) -> None:
        self._pipelines = pipelines

    async def publish(self, destination: Destination, messages: Sequence[Envelope]) -> None:
        assert isinstance(destination, Feed)
        if not (fed := self._pipelines.get(destination.pipeline)):
            raise DestinationFailed(f"{destination} is not running")
        await fed.ingest.store(FEEDS, list(map(as_input, messages)))


class _Missing:
    """Its messages wait, with the reason as their lane's error."""

    pace = Pace(messages=1, calls=1)

    def __init__(self, reason: str) -> None:
        self._reason = reason

    async def publish(self, destination: Destination, messages: Sequence[Envelope]) -> None:
        raise DestinationFailed(self._reason)
