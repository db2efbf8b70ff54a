"""The source contract, for sources that hand messages over and wait for their commit."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from jorel.core.envelope import Envelope, published
from jorel.core.limits import wire_size
from jorel.core.message import Message
from jorel.core.receipts import Origin
from jorel.core.times import SECOND
from jorel.core.watermark import LATE

BATCH_MESSAGES = 2_000
BATCH_BYTES = 4_000_000


@dataclass(eq=False)
class _Submission:
    messages: list[Envelope]
    size: int
    since: float = field(default_factory=time.monotonic)
    stored: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Batch:
    messages: list[Envelope]
    submissions: list[_Submission]


class Inbox(ABC):
    def __init__(self, name: str, now: Callable[[], int]) -> None:
        """`now` is the database's clock."""
        self.origin, self.is_open = Origin(name), False
        self._now, self._last_stamp = now, 0
        self._queue: deque[_Submission] = deque()
        self._held: dict[_Submission, None] = {}  # all that is not yet acked, oldest first
        self._closing, self._changed = asyncio.Event(), asyncio.Event()
        self._ended = False

    @abstractmethod
    async def _serve(self) -> None:
        """Calls `_store` until `_closing` is set."""

    async def run(self) -> None:
        try:
            await self._serve()
        finally:
            self.is_open, self._ended = False, True
            self._changed.set()
        await self._drain()

    async def take(self) -> Batch | None:
        while not self._queue:
            if self._ended:
                return None
            self._changed.clear()
            await self._changed.wait()
        batch, size = Batch([], []), 0
        while self._queue and len(batch.messages) < BATCH_MESSAGES and size < BATCH_BYTES:
            batch.submissions.append(submission := self._queue.popleft())
            batch.messages += submission.messages
            size += submission.size
        return batch

    def ack(self, batch: Batch) -> None:
        for submission in batch.submissions:
            del self._held[submission]
            submission.stored.set()

    def close(self) -> None:
        self._closing.set()

    @property
    def is_reading(self) -> bool:
        oldest = next(iter(self._held), None)
        return self.is_open and (not oldest or time.monotonic() - oldest.since < LATE / SECOND)

    def _stamped(self, messages: Sequence[Message]) -> list[Envelope]:
        """Published now, in this order, and after all that came before."""
        now = self._last_stamp = max(self._now(), self._last_stamp + 1)
        prefix = secrets.token_hex(6)
        return [published(each, now, f"{prefix}{index:06}") for index, each in enumerate(messages)]

    async def _store(self, messages: list[Envelope]) -> None:
        """Returns once their effects are committed."""
        if messages:
            self._queue.append(submission := _Submission(messages, sum(map(wire_size, messages))))
            self._held[submission] = None
            self._changed.set()
            await submission.stored.wait()

    async def _drain(self) -> None:
        while self._held:
            await next(iter(self._held)).stored.wait()

    async def _pause(self, seconds: float) -> None:
        try:
            await asyncio.wait_for(self._closing.wait(), seconds)
        except TimeoutError:
            return
