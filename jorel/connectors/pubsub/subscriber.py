"""A subscription as a queue of batches. It keeps streams open, and every delivered message leased until it is acked."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from jorel.connectors.pubsub.acks import AckGathering, Acks
from jorel.connectors.pubsub.rests import Rests
from jorel.connectors.pubsub.stream import ACK_DEADLINE, MAX_BYTES, MAX_MESSAGES, Stream, decode
from jorel.connectors.pubsub.wire import Channel, Code, RpcError, describe
from jorel.core.envelope import Envelope
from jorel.core.gathering import shows_backlog
from jorel.core.receipts import PUBSUB_DRIFT, Origin
from jorel.errors import JorelError
from jorel.outage import Outage

BATCH_MESSAGES = 2_000  # more is no faster, and keeps other work waiting longer
BATCH_BYTES = 4_000_000

_MAX_STREAMS = 4
_BUSY_STREAM_RATE = 7_000_000  # bytes a second; Pub/Sub gives a stream at most 10 MB/s
_BUSY_SECONDS = 3
_EXTEND_EVERY = 4.0
_PRESUMED_OPEN_AFTER = 0.5
_BRIEF_GAP = 2.5
_ADVICE = {
    Code.NOT_FOUND: "does not exist: check project-id and ingress-subscription, or create it with `jorel setup`",
    Code.PERMISSION_DENIED: "may not be read: grant this account roles/pubsub.subscriber",
    Code.UNAUTHENTICATED: "refused these credentials",
    Code.INVALID_ARGUMENT: "is not a valid name",
}


@dataclass(eq=False, slots=True)
class _Response:
    received: Sequence[Any]  # until it is taken, since decoding many together costs less
    size: int
    extended: float
    ack_ids: Sequence[str] = ()  # once it is taken


@dataclass(slots=True)
class Batch:
    messages: list[Envelope]
    responses: list[_Response]


class Subscriber:
    def __init__(self, channel: Channel, subscription: str) -> None:
        self._channel, self._subscription = channel, subscription
        self.origin = Origin(subscription, PUBSUB_DRIFT, can_lag=True)
        self._client_id = uuid.uuid4().hex
        self._acks, self._gathering = Acks(channel, subscription), AckGathering()
        self._rests = Rests()
        self._outage = Outage("pulling", {"subscription": subscription})
        self._streams: set[Stream] = set()
        self._deadline = ACK_DEADLINE
        self._queue: deque[_Response] = deque()
        self._held: dict[_Response, None] = {}  # all that is not yet acked, oldest first
        self._to_ack: list[_Response] = []
        self._held_messages = self._held_bytes = self._bytes_read = 0
        self._changed = asyncio.Event()
        self._closing = self._drained = self._accepted = self._in_doubt = False
        self._last_acked = self._last_open = float("-inf")
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        """Runs until it is closed and all that it delivered has been acked."""
        try:
            async with self._tasks:
                chores = [self._tasks.create_task(self._extend()), self._tasks.create_task(self._widen())]
                await self._pull()
                while self._streams:
                    await self._change()
                self._drained = True
                self._changed.set()
                while self._held:
                    await self._change()
                for chore in chores:
                    chore.cancel()
        except* JorelError as errors:
            raise errors.exceptions[0] from None

    async def take(self) -> Batch | None:
        """The next batch, or None once the subscriber is closed and has nothing left."""
        had_waited = bool(self._queue)
        while not self._queue:
            if self._drained:
                return None
            await self._change()
        batch, size = Batch([], []), 0
        while self._queue and (not size or _fits(self._queue[0], len(batch.messages), size)):
            response = self._queue.popleft()
            (messages, response.ack_ids), response.received = decode(response.received), ()
            batch.messages += messages
            batch.responses.append(response)
            size += response.size
        for message in batch.messages:
            message.subscription = self._subscription
        self._rests.note_taken(batch.messages, had_waited=had_waited)
        return batch

    def ack(self, batch: Batch) -> None:
        """Batches that were stored together, or that came in steady traffic, are acked in one call."""
        if not batch.responses:
            return
        if not self._to_ack:
            self._tasks.create_task(self._ack())
        self._to_ack += batch.responses
        # Pub/Sub may keep an ordering key's next messages until these are acked.
        is_ordered = any(message.ordering_key for message in batch.messages)
        self._gathering.add(may_wait=not (is_ordered or self._closing or shows_backlog(batch.messages)))
        if self._is_over(0.25):
            self._gathering.end()

    def close(self) -> None:
        self._closing = True
        self._gathering.end()
        self._changed.set()
        for stream in self._streams:
            stream.close()

    @property
    def is_open(self) -> bool:
        """Routine reconnects aside. Once a stream has ended unproved, only a proved one counts."""
        now = time.monotonic()
        if any(each.is_proved or (each.age > _PRESUMED_OPEN_AFTER and not self._in_doubt) for each in self._streams):
            self._outage.ended()
            self._last_open = now
        return now - self._last_open < _BRIEF_GAP

    @property
    def is_reading(self) -> bool:
        """Pub/Sub sends nothing more while the allowance is used up, and a silent stream may be keeping input back."""
        is_full = self._is_over(0.9) and time.monotonic() - self._last_acked > _BRIEF_GAP
        return self.is_open and not is_full and not any(each.has_missed_a_ping for each in self._streams)

    async def _pull(self) -> None:
        while not self._closing:
            # Each new stream gets a new allowance, so one opened while nothing is being acked would add to the pile.
            if self._is_over(0.5):
                await self._change()
                continue
            stream, error = await self._read_one_stream()
            if self._closing:
                break
            self._accepted = self._accepted or stream.is_proved
            self._in_doubt = not stream.is_proved
            if error and not self._accepted and error.code() in _ADVICE:
                raise JorelError(f"subscription {self._subscription} {_ADVICE[error.code()]}")
            reason = describe(error) if error else "the stream did not open; check the network and the credentials"
            await asyncio.sleep(self._outage.failed(reason) if self._in_doubt else 0.02)

    async def _read_one_stream(self) -> tuple[Stream, RpcError | None]:
        stream = Stream(self._channel, self._subscription, self._client_id, self._deadline)
        self._streams.add(stream)
        try:
            async with aclosing(stream.responses()) as responses:
                async for received, size in responses:
                    self._outage.ended()
                    self._deadline = stream.deadline
                    self._hold(_Response(received, size, stream.heard))
                    del received
                    if rest := self._rests.seconds_left:
                        await asyncio.sleep(rest)
                    # Only a server that ignores flow control, as Google's emulator does, gets this far over.
                    while self._is_over(2 * len(self._streams)):
                        stream.paused = True
                        await self._change()
                    stream.paused = False
        except RpcError as error:
            return stream, error
        finally:
            self._streams.discard(stream)
            self._changed.set()
        return stream, None

    async def _widen(self) -> None:
        """Opens a further stream while the open ones run near Pub/Sub's limit. It is not reopened when it ends."""
        while True:
            before = self._bytes_read
            await asyncio.sleep(_BUSY_SECONDS)
            rate = (self._bytes_read - before) / _BUSY_SECONDS
            starved = not self._queue and not self._is_over(0.5)
            if (
                starved
                and not self._closing
                and 0 < len(self._streams) <= min(rate / _BUSY_STREAM_RATE, _MAX_STREAMS - 1)
            ):
                self._tasks.create_task(self._read_one_stream())

    async def _extend(self) -> None:
        while True:
            await asyncio.sleep(_EXTEND_EVERY / 2)
            now = time.monotonic()
            aging = [response for response in self._held if now - response.extended > _EXTEND_EVERY]
            for response in aging:
                response.extended = now
            if aging:
                self._tasks.create_task(self._acks.extend(_ack_ids(aging), self._deadline))

    async def _ack(self) -> None:
        await self._gathering.wait()
        responses, self._to_ack = self._to_ack, []
        await self._acks.ack(_ack_ids(responses))
        self._last_acked = time.monotonic()
        for response in responses:
            del self._held[response]
            self._held_messages -= len(response.ack_ids)
            self._held_bytes -= response.size
        self._changed.set()

    def _hold(self, response: _Response) -> None:
        self._queue.append(response)
        self._held[response] = None
        self._held_messages += len(response.received)
        self._held_bytes += response.size
        self._bytes_read += response.size
        self._changed.set()

    def _is_over(self, allowances: float) -> bool:
        return self._held_messages > allowances * MAX_MESSAGES or self._held_bytes > allowances * MAX_BYTES

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()


def _fits(response: _Response, count: int, size: int) -> bool:
    return count + len(response.received) <= BATCH_MESSAGES and size + response.size <= BATCH_BYTES


def _ack_ids(responses: list[_Response]) -> list[str]:
    return [
        ack_id for response in responses for ack_id in response.ack_ids or [each.ack_id for each in response.received]
    ]
