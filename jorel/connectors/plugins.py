"""Source and sink plugins, held to the contracts whatever they raise."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

from jorel.connectors.contracts import Pace
from jorel.connectors.inbox import Inbox
from jorel.core.attributes import UNREADABLE
from jorel.core.destination import Destination, PublishFailed
from jorel.core.envelope import Envelope
from jorel.core.failure import StepFailed
from jorel.core.limits import flaw, shortened
from jorel.core.message import Message
from jorel.core.plugins import Plugin, SinkPlugin, SourcePlugin
from jorel.core.steps.plugin import checked
from jorel.outage import Outage

_GRACE = 1.0  # for a source to confirm its last batch to whatever it reads


class PluginSink:
    def __init__(self, plugin: SinkPlugin) -> None:
        self._plugin, self.pace = plugin, Pace(plugin.batch_size, plugin.concurrency)

    async def publish(self, destination: Destination, messages: Sequence[Envelope]) -> None:
        try:
            async with asyncio.timeout(self._plugin.timeout):
                await self._plugin.publish([message.opened() for message in messages])
        except PublishFailed:
            raise
        except (Exception, SystemExit) as error:
            raise PublishFailed(_blame(self._plugin, error)) from None

    async def aclose(self) -> None:
        await self._plugin.aclose()


class PluginSource(Inbox):
    def __init__(self, plugin: SourcePlugin, now: Callable[[], int]) -> None:
        super().__init__("plugin", now)
        self._plugin, self._outage = plugin, Outage("a source", {"plugin": type(plugin).__name__})

    async def _serve(self) -> None:
        reading = asyncio.create_task(self._read())
        try:
            await self._closing.wait()
            await self._drain()
            await asyncio.wait([reading], timeout=_GRACE)
        finally:
            reading.cancel()

    async def _read(self) -> None:
        while not self._closing.is_set():
            self.is_open = True
            try:
                return await self._plugin.read(self._accept)
            except (Exception, SystemExit) as error:
                self.is_open = False
                await self._pause(self._outage.failed(_blame(self._plugin, error)))
        return None

    async def _accept(self, messages: Iterable[Message]) -> None:
        if self._closing.is_set():
            raise asyncio.CancelledError
        await self._store(self._stamped([_legal(message) for message in messages]))
        self._outage.ended()


def _legal(message: Message) -> Message:
    """One that Pub/Sub could not have delivered becomes a dead letter, so that it does not hold up the rest."""
    try:
        if not (reason := flaw(checked(message))):
            return message
    except (StepFailed, UnicodeError) as failure:
        reason = failure.reason if isinstance(failure, StepFailed) else "its attributes are not valid text"
    data = message.data if isinstance(message, Message) and type(message.data) is bytes else ascii(message).encode()
    return Message(data, {UNREADABLE: shortened(reason)})


def _blame(plugin: Plugin, error: BaseException) -> str:
    return f"{type(plugin).__name__} raised {type(error).__name__}: {error}"
