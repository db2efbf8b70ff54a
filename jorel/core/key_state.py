"""What is stored for a key: its control marks, and a queue of members for each window step that it waits in.

These are stored as arrays, so a new field goes last, with a default.
"""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct

from jorel.core.envelope import Envelope

# A queue up to this size lives in its key's row, which makes the usual key cost one row.
INLINE_MEMBERS = 4
INLINE_BYTES = 8_000
INLINE_QUEUES = 16  # on a key with more queues than this, no further one lives in the row
MAX_QUEUES = 50_000  # on one key, since every batch that names the key reads and writes them all
# The most that one turn of the timer reads of a queue. A window that outgrows it is reduced as it goes.
PAGE_MEMBERS = 25_000
PAGE_BYTES = 16_000_000

REPEATS = b"(repeat)"  # the grouping of the queue in which a key's repeat waits

QueueName = tuple[bytes, int]  # its key and its number


class Trigger(StrEnum):
    DUE = "due"
    QUIET = "quiet"
    MAX_WAIT = "max-wait"
    MAX_COUNT = "max-count"
    MAX_BYTES = "max-bytes"
    FLUSH = "flush"
    UNTIL = "until"
    COUNT = "count"
    PERIOD = "period"
    GAP = "gap"
    WATERMARK = "watermark"
    DONE = "done"
    LATE = "late"
    EVERY = "every"
    PERIODICALLY = "periodically"
    MESSAGE = "message"


class OpenWindow(Struct, array_like=True, gc=False):
    """One window on one key, as far as its members have been read.

    `add`, `forget` and `reset` keep the figures of its members. Its kind sets `fire_at` and `trigger` from those.
    One that was stored before tables 0004 ends with one more element, so a new field needs a migration.
    """

    version: bytes  # of the window step that opened it
    period: int  # the start of the period that it covers, for a kind that has periods
    first: bytes  # the positions of its first and last member
    last: bytes
    first_published: int
    last_published: int
    first_due: int
    last_due: int
    max_due: int
    opened: int  # when its first member arrived
    fire_at: int | None = None  # when its kind next fires it, and why
    trigger: Trigger = Trigger.DUE
    count: int = 0  # members since it opened
    held: int = 0  # members since it was last reset, and their size
    size: int = 0
    tick: int | None = None  # when trigger-periodically next fires it
    flushed: bytes = b""  # the position of the last flush that fired it
    has_fired: bool = False  # whether `fire_at` has come once without ending it
    key_text: str = ""  # the value of the step's `key`, where it has one

    @classmethod
    def for_first(cls, member: Member, version: bytes, period: int) -> OpenWindow:
        """A window that holds only this member."""
        message = member.message
        at, published = message.position, message.publish_time
        due = message.due if message.due > published else published
        window = cls(version, period, at, at, member.first_published, published, due, due, due, member.arrived)
        window.count = window.held = member.weight
        window.size, window.key_text = member.size, member.key_text
        return window

    def add(self, member: Member) -> None:
        message = member.message
        position, published = message.position, message.publish_time
        due = message.due if message.due > published else published
        if position >= self.last:
            self.last, self.last_published, self.last_due = position, published, due
        elif position < self.first:
            self.first, self.first_due = position, due
        if member.first_published < self.first_published:
            self.first_published = member.first_published
        if due > self.max_due:
            self.max_due = due
        if member.arrived < self.opened:
            self.opened = member.arrived
        if position < self.flushed:
            self.flushed = position  # that flush was meant for this member too, so it must fire again
        self.count += member.weight
        self.held += member.weight
        self.size += member.size

    def forget(self, members: Iterable[Member]) -> None:
        """Takes out members that have become dead letters."""
        for member in members:
            self.held -= member.weight
            self.size -= member.size

    def reset(self) -> None:
        """Empties it after a firing. It stays open, and keeps its `count`."""
        self.held = self.size = self.max_due = 0

    def next_firing(self) -> tuple[int | None, Trigger]:
        if self.tick is not None and (self.fire_at is None or self.tick < self.fire_at):
            return self.tick, Trigger.PERIODICALLY
        return self.fire_at, self.trigger


class Member(Struct, array_like=True, gc=False):
    """A message that waits in a window.

    A queue's first member may be a summary, which stands for all the members that have been reduced so far.
    """

    message: Envelope
    version: bytes  # of the window step that took it
    arrived: int
    first_published: int  # its own publish time, or that of the earliest member that it superseded
    size: int
    value: Any = None  # what the reducer takes from it, or in a summary the reducer's value so far
    weight: int = 1  # counts itself, and the members that it superseded
    summary_of: OpenWindow | None = None
    key_text: str = ""

    @property
    def rank(self) -> bytes:
        """What its queue is sorted by."""
        return b"" if self.summary_of else self.message.position

    @property
    def bulk(self) -> int:
        """Roughly its stored size."""
        value = self.value
        return len(self.message.data) + 64 * len(self.message.attributes) + (len(value) if type(value) is bytes else 0)


class Queue(Struct, array_like=True, gc=False):
    """The members that wait on one key for one window step, in one period."""

    grouping: bytes  # that of the window step
    period: int
    route: str
    number: int  # names it in the members table
    members: list[Member]  # empty while they are in that table
    stored: int = 0  # how many are in that table, and their bulk
    stored_bytes: int = 0
    oldest: bytes = b""  # the earliest position in it
    window: OpenWindow | None = None  # the one window that they all form, or None if only a sort can tell
    wake: int | None = None  # when the timer must next look at it
    flush: bytes = b""  # the position of an operator's flush of the route, or of a member
    bounded: bool = False  # its windows fire when they are full, so it need not be reduced to stay small
    checked: bytes = b""  # no members before this position meet its step's `until`
    is_lone: bool = False  # its window is left out, because its one member tells all of that

    @property
    def published(self) -> tuple[int, int] | None:
        """The first and last publish time in the one window that its members form, if that is known."""
        if self.is_lone:
            return self.members[0].first_published, self.members[0].message.publish_time
        return (self.window.first_published, self.window.last_published) if self.window else None

    def look_again(self, at: int) -> None:
        """Leaves it to the timer to work out which windows the members form, once the watermark reaches `at`."""
        self.window, self.is_lone = None, False
        self.wake = at if self.wake is None else min(self.wake, at)

    def flush_at(self, position: bytes, now: int) -> None:
        self.flush = position
        self.look_again(now)


class KeyState(Struct, array_like=True, gc=False):
    queues: list[Queue] = []  # in order of period
    cancelled: bytes = b""  # the position of the latest cancel
    flushes: list[bytes] = []  # the positions of the latest flushes, in order
    sent: dict[bytes, bytes] = {}  # for `last`: the position of the latest output, by grouping
    next_number: int = 0

    @property
    def wake(self) -> int | None:
        soonest = None
        for queue in self.queues:
            if queue.wake is not None and (soonest is None or queue.wake < soonest):
                soonest = queue.wake
        return soonest

    def due_queues(self, now: int) -> list[Queue]:
        return [queue for queue in self.queues if queue.wake is not None and queue.wake <= now]

    def cancels(self, message: Envelope) -> bool:
        return message.position < self.cancelled and message.exempt < self.cancelled


class Arrival(Struct, array_like=True, gc=False):
    """A member on its way into a queue."""

    key: bytes
    period: int
    member: Member


class KeyStates(dict[bytes, KeyState]):
    """The keys that one commit works on. A state is loaded when it is first asked for, and saved once it is changed.

    Working on one key at a time keeps it in the processor's cache, which halves the cost.
    """

    def __init__(self) -> None:
        self.members_to_store: list[tuple[QueueName, Member]] = []
        self.members_consumed: dict[QueueName, int] = {}  # how many of a queue's first stored members are done with

    @abstractmethod
    def __missing__(self, key: bytes) -> KeyState: ...

    @abstractmethod
    def save(self, key: bytes, state: KeyState) -> None: ...


def next_flush(flushes: Sequence[bytes], after: bytes) -> bytes | None:
    index = bisect_right(flushes, after)
    return flushes[index] if index < len(flushes) else None
