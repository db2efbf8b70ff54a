"""One subscription's backlog and leases.

A message is ready or leased. A lease ends with an ack, a nack or its deadline, and its ack id ends with it.
On an ordered subscription each ordering key has one batch out at a time; if a message of it comes back, so do
those after it.
"""

import asyncio
import itertools
import math
import secrets
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import structlog

from jorel.dev.broker.rules import MAX_BATCH, MAX_BATCH_BYTES

_BOOKKEEPING_BYTES = 500  # what holding a message costs beyond its own size
_UNREAD_AFTER_SECONDS = 60

log = structlog.get_logger()


@dataclass(slots=True, eq=False)
class Reader:
    """A stream or one pull, with the flow control that it asked for. A limit of 0 is none."""

    deadline_seconds: float
    max_messages: int = 0
    max_bytes: int = 0
    messages: int = 0
    bytes: int = 0
    wake: asyncio.Event = field(default_factory=asyncio.Event)

    def has_room(self) -> bool:
        return not (0 < self.max_messages <= self.messages or 0 < self.max_bytes <= self.bytes)


@dataclass(slots=True, eq=False)
class _Entry:
    message: Any
    size: int
    line: "_Line | None" = None
    acked: bool = False


@dataclass(slots=True, eq=False)
class _Line:
    """The messages of one ordering key."""

    key: str
    waiting: deque[_Entry] = field(default_factory=deque)
    batch: list[_Entry] = field(default_factory=list)
    leased: int = 0


@dataclass(slots=True)
class _Lease:
    entry: _Entry
    reader: Reader
    deadline: float


class Subscription:
    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.readers: list[Reader] = []
        self.deleted = False
        self.unacked = 0
        self.held_bytes = 0
        self.dropped = 0
        self._ready: deque[_Entry | _Line] = deque()
        self._lines: dict[str, _Line] = {}
        self._leases: dict[str, _Lease] = {}
        self._last_read = -math.inf
        # As long as production's, and different after a restart.
        self._ack_ids = map(f"{{}}-{secrets.token_urlsafe(150)}".format, itertools.count(10**9))

    @property
    def is_read(self) -> bool:
        return bool(self.readers) or time.monotonic() - self._last_read < _UNREAD_AFTER_SECONDS

    def offer(self, messages: Iterable[Any]) -> None:
        """Queue messages that already have their id and publish time."""
        ordered = self.settings.enable_message_ordering
        for message in messages:
            entry = _Entry(message, message.ByteSize())
            self._count(entry, 1)
            if ordered and (key := message.ordering_key):
                if key not in self._lines:
                    self._lines[key] = _Line(key)
                    self._ready.append(self._lines[key])
                entry.line = self._lines[key]
                entry.line.waiting.append(entry)
            else:
                self._ready.append(entry)
        self.wake_readers()

    def wake_readers(self) -> None:
        self.readers[:] = self.readers[1:] + self.readers[:1]  # each takes its turn at being first
        for reader in self.readers:
            reader.wake.set()

    def lease(self, reader: Reader, response: Any) -> bool:
        """Add what `reader` has room for to a pull response; False if that is nothing."""
        self._last_read = now = time.monotonic()
        deadline, ready, add = now + reader.deadline_seconds, self._ready, response.received_messages.add
        count = size = 0
        while ready and count < MAX_BATCH and reader.has_room():
            head = ready[0]
            entry = head.waiting[0] if isinstance(head, _Line) else head
            size += entry.size
            if count and size > MAX_BATCH_BYTES:
                break
            if isinstance(head, _Line):
                head.batch.append(head.waiting.popleft())
                head.leased += 1
            if isinstance(head, _Entry) or not head.waiting:
                ready.popleft()
            ack_id = next(self._ack_ids)
            self._leases[ack_id] = _Lease(entry, reader, deadline)
            add(ack_id=ack_id, message=entry.message)
            reader.messages += 1
            reader.bytes += entry.size
            count += 1
        if ready and isinstance(ready[0], _Line) and ready[0].batch:
            ready.popleft()  # the rest of this key waits for the batch that is out
        return count > 0

    def acknowledge(self, ack_ids: Iterable[str]) -> list[str]:
        """Returns the ids that hold no lease."""
        return [ack_id for ack_id in ack_ids if not self._end_lease(ack_id, acked=True)]

    def modify_deadline(self, ack_ids: Iterable[str], seconds: int) -> list[str]:
        """Returns the ids that hold no lease. A deadline of 0 is a nack."""
        if seconds == 0:
            return [ack_id for ack_id in ack_ids if not self._end_lease(ack_id, acked=False)]
        deadline, unknown = time.monotonic() + seconds, []
        for ack_id in ack_ids:
            if lease := self._leases.get(ack_id):
                lease.deadline = deadline
            else:
                unknown.append(ack_id)
        return unknown

    def expire(self, now: float) -> None:
        """Take back what is past its deadline at `now`, on the monotonic clock."""
        for ack_id in [ack_id for ack_id, lease in self._leases.items() if lease.deadline < now]:
            self._end_lease(ack_id, acked=False)

    def trim(self, max_bytes: int) -> None:
        """Drop the oldest ready messages until the rest fit."""
        while self.held_bytes > max_bytes and self._ready:
            if not self.dropped:
                log.warning("dropping the oldest messages of an unread subscription", subscription=self.settings.name)
            self.dropped += 1
            head = self._ready[0]
            self._count(head.waiting.popleft() if isinstance(head, _Line) else head, -1)
            if isinstance(head, _Entry):
                self._ready.popleft()
            elif not head.waiting:
                self._ready.popleft()
                del self._lines[head.key]

    def _count(self, entry: _Entry, change: int) -> None:
        self.unacked += change
        self.held_bytes += change * (entry.size + _BOOKKEEPING_BYTES)

    def _end_lease(self, ack_id: str, *, acked: bool) -> bool:
        if (lease := self._leases.pop(ack_id, None)) is None:
            return False
        entry, reader = lease.entry, lease.reader
        reader.messages -= 1
        reader.bytes -= entry.size
        reader.wake.set()
        if line := entry.line:
            entry.acked = acked
            line.leased -= 1
            if not line.leased:
                self._end_batch(line)
        elif acked:
            self._count(entry, -1)
        else:
            self._ready.append(entry)
            self.wake_readers()
        return True

    def _end_batch(self, line: _Line) -> None:
        done = next((index for index, entry in enumerate(line.batch) if not entry.acked), len(line.batch))
        for entry in line.batch[:done]:
            self._count(entry, -1)
        line.waiting.extendleft(reversed(line.batch[done:]))
        line.batch.clear()
        if line.waiting:
            self._ready.append(line)
            self.wake_readers()
        else:
            del self._lines[line.key]
