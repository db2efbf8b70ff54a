"""Which source a pipeline reads, and which sink a destination names. Only those in use are imported."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Protocol

from jorel.config import Config
from jorel.config.edges import SinkSpec
from jorel.core.edges import PIPELINE, SINK, Pace, PublishFailed, Sink, Source
from jorel.core.feed import as_input
from jorel.core.message import Message
from jorel.errors import JorelError
from jorel.pubsub.publisher import Publisher
from jorel.pubsub.subscriber import Subscriber
from jorel.pubsub.wire import Channel, open_channel
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage


class _NamedSink(Sink, Protocol):
    async def aclose(self) -> None: ...


class Edges:
    def __init__(self, config: Config, pipelines: Mapping[str, RunningPipeline], storage: Storage) -> None:
        self._storage, self._feeds = storage, _Feeds(pipelines)
        self._channels: dict[str, Channel] = {}
        self._sinks = {SINK + name: self._named_sink(name, spec) for name, spec in config.root.sinks.items()}
        if any(each.subscription or each.topics for each in config.all.values()):
            self._channel("publishing")  # so that missing credentials are found at start

    def source_of(self, config: Config) -> Source | None:
        if not (spec := config.file.source_):
            return Subscriber(self._channel("pulling"), config.subscription) if config.subscription else None
        now = self._storage.now
        if spec.jsonl:
            from jorel.edges.jsonl import JsonLines
            from jorel.store import bookmarks

            run = self._storage.run
            return JsonLines(
                spec.jsonl.path, now, lambda name, change: run(bookmarks.update, config.name, name, change)
            )
        if spec.http:
            from jorel.edges.http_source import HttpSource

            return HttpSource(spec.http, now)
        from jorel.edges.plugins import PluginSource

        assert spec.plugin
        return PluginSource(spec.plugin.instance, now)

    def sink_of(self, destination: str) -> Sink:
        if destination.startswith(PIPELINE):
            return self._feeds
        if destination.startswith(SINK):
            return self._sinks.get(destination) or _Missing(f"this replica's config has no {destination}")
        try:
            return self._publisher
        except JorelError as error:  # a topic that only a managed pipeline or an earlier config names
            return _Missing(str(error))

    async def aclose(self) -> None:
        for sink in self._sinks.values():
            await sink.aclose()
        for channel in self._channels.values():
            await channel.close()

    def _named_sink(self, name: str, spec: SinkSpec) -> _NamedSink:
        if spec.webhook:
            from jorel.edges.webhook import Webhook

            return Webhook(name, spec.webhook)
        if spec.plugin:
            from jorel.edges.plugins import PluginSink

            return PluginSink(spec.plugin.instance)
        return self._terminal

    @cached_property
    def _terminal(self) -> _NamedSink:
        from jorel.edges.terminal import Terminal

        return Terminal()

    @cached_property
    def _publisher(self) -> Publisher:
        return Publisher(self._channel("publishing"))

    def _channel(self, purpose: str) -> Channel:
        """Opened when first needed, so that a config without Pub/Sub needs no credentials."""
        if purpose not in self._channels:
            self._channels[purpose] = open_channel()
        return self._channels[purpose]


class _Feeds:
    pace = Pace()

    def __init__(self, pipelines: Mapping[str, RunningPipeline]) -> None:
        self._pipelines = pipelines

    async def publish(self, destination: str, messages: Sequence[Message]) -> None:
        if not (fed := self._pipelines.get(destination.removeprefix(PIPELINE))):
            raise PublishFailed(f"{destination} is not running")
        await fed.ingest.store(PIPELINE, list(map(as_input, messages)))


class _Missing:
    """Its messages wait, with the reason as their lane's error."""

    pace = Pace(messages=1, calls=1)

    def __init__(self, reason: str) -> None:
        self._reason = reason

    async def publish(self, destination: str, messages: Sequence[Message]) -> None:
        raise PublishFailed(self._reason)
