"""One streaming pull, from its first request to its end."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from typing import Any

from grpc.aio import EOF

from jorel.connectors.pubsub.pool import Connection
from jorel.connectors.pubsub.wire import (
    Channel,
    Code,
    RpcError,
    StreamingPullRequest,
    StreamingPullResponse,
    routing_header,
)
from jorel.core.envelope import Envelope, position

ACK_DEADLINE = 15
EXACTLY_ONCE_ACK_DEADLINE = 60  # an ack after the deadline fails there, so it needs more slack
MAX_MESSAGES = 10_000
MAX_BYTES = 20_000_000

_METHOD = "/google.pubsub.v1.Subscriber/StreamingPull"
_PROVED_AFTER = 10.0  # refusals come sooner than this
_FIRST_PING_AFTER = 0.25
_PING_EVERY = 5.0
_SILENT_AFTER = 15.0
_SILENT_AFTER_UNANSWERED = 90.0  # old emulators answer no pings, so their silence proves little
_DRAIN_TIMEOUT = 2.0


class Stream:
    def __init__(self, channel: Channel, subscription: str, client_id: str, deadline: int) -> None:
        self.heard = time.monotonic()
        self.deadline = deadline
        self.answered = False
        self.paused = False  # set while the reader, not the server, is the cause of any silence
        self._answers_pings = False
        self._channel = channel
        self._sent: float | None = None
        self._closing = asyncio.Event()
        self._first = StreamingPullRequest(
            subscription=subscription,
            client_id=client_id,
            stream_ack_deadline_seconds=deadline,
            max_outstanding_messages=MAX_MESSAGES,
            max_outstanding_bytes=MAX_BYTES,
            protocol_version=1,
        )

    @property
    def age(self) -> float:
        """Counted from when its first request left, which takes both a connection and a token."""
        return 0 if self._sent is None else time.monotonic() - self._sent

    @property
    def is_proved(self) -> bool:
        """Whether the server has accepted it. An emulator may never answer, so lasting a good while counts too."""
        return self.answered or self.age > _PROVED_AFTER

    @property
    def has_missed_a_ping(self) -> bool:
        return self._answers_pings and not self.paused and time.monotonic() - self.heard > 1.4 * _PING_EVERY

    def close(self) -> None:
        """Half-closes the stream, so that what the server has already sent can still be read."""
        self._closing.set()

    async def responses(self) -> AsyncGenerator[tuple[Sequence[Any], int]]:
        """Received messages, and their size in bytes. Raises RpcError, which is how most streams end."""
        connection = self._channel.take(_METHOD)
        pull = connection.channel.stream_stream(_METHOD, StreamingPullRequest.SerializeToString)
        call = pull(metadata=routing_header("subscription", self._first.subscription))
        writer = asyncio.create_task(self._write(call, connection))
        try:
            while (raw := await call.read()) is not EOF:
                self.heard = connection.heard = time.monotonic()
                self.answered = True
                response = StreamingPullResponse.FromString(raw)
                if response.HasField("subscription_properties"):
                    exactly_once = response.subscription_properties.exactly_once_delivery_enabled
                    self.deadline = EXACTLY_ONCE_ACK_DEADLINE if exactly_once else ACK_DEADLINE
                if received := response.received_messages:
                    yield received, len(raw)
                else:
                    self._answers_pings = True
        except RpcError as error:
            if "timeout" in (error.details() or "") and error.code() == Code.UNAVAILABLE:  # of gRPC's own pings
                self._channel.replace_if_silent(connection, self.heard)
            raise
        except asyncio.CancelledError:
            # gRPC reports the writer's own `call.cancel()` in the same way as a cancelled task.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            writer.cancel()
            call.cancel()
            await self._channel.give_back(connection)

    async def _write(self, call: Any, connection: Connection) -> None:
        # A write fails once the stream has ended, and then the reader has the reason.
        with suppress(Exception):
            async with asyncio.timeout(_SILENT_AFTER):
                await call.write(self._first)
            self._sent = time.monotonic()
            announced = self.deadline
            # A write that crosses the server's refusal makes gRPC report INTERNAL in place of the reason.
            await within(_FIRST_PING_AFTER, self._closing.wait)
            while not self._closing.is_set() and not self._is_silent():
                changed = self.deadline != announced
                announced = self.deadline
                async with asyncio.timeout(_SILENT_AFTER):
                    await call.write(StreamingPullRequest(stream_ack_deadline_seconds=announced if changed else 0))
                await within(_PING_EVERY, self._closing.wait)
            if self._answers_pings and self._is_silent():
                self._channel.replace_if_silent(connection, self.heard)
            await within(_DRAIN_TIMEOUT, call.done_writing)
        await asyncio.sleep(_DRAIN_TIMEOUT)
        call.cancel()

    def _is_silent(self) -> bool:
        if self.paused:
            self.heard = time.monotonic()
        return time.monotonic() - self.heard > (_SILENT_AFTER if self._answers_pings else _SILENT_AFTER_UNANSWERED)


async def within(seconds: float, wait: Callable[[], Any]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(wait(), seconds)


def decode(response: Sequence[Any]) -> tuple[list[Envelope], list[str]]:
    """Its messages, and their ack ids."""
    messages, ack_ids = [], []
    for received in response[:]:
        message = received.message
        attributes, stamp = message.attributes, message.publish_time
        published = stamp.seconds * 1_000_000 - (-stamp.nanos // 1_000)
        ack_ids.append(received.ack_id)
        messages.append(
            Envelope(
                message.data,
                {name: attributes[name] for name in attributes},
                message.ordering_key,
                published,
                position(published, message.message_id),
            )
        )
    return messages, ack_ids
