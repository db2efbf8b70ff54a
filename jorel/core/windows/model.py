"""What is stored for a key. These are stored as arrays, so new fields go last, with a default."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from jorel.core.message import Message

if TYPE_CHECKING:
    from jorel.core.windows.window import Window

# A queue up to this size lives in its key's row, which makes the usual key cost one row.
INLINE_MEMBERS = 4
INLINE_BYTES = 8_000
INLINE_QUEUES = 16  # on a key with more, none does
MAX_QUEUES = 50_000  # on one key, since every batch that names it reads and writes them all
# The most that one turn reads of a queue. A window that outgrows it is reduced as it goes.
PAGE_MEMBERS = 25_000
PAGE_BYTES = 16_000_000


class Trigger(StrEnum):
    DUE = "due"
    QUIET = "quiet"
    MAX_WAIT = "max-wait"
    MAX_COUNT = "max-count"
    MAX_BYTES = "max-bytes"
    FLUSH = "flush"
    COUNT = "count"
    PERIOD = "period"
    GAP = "gap"
    WATERMARK = "watermark"
    DONE = "done"
    LATE = "late"
    EVERY = "every"
    PERIODICALLY = "periodically"
    MESSAGE = "message"


class Pane(Struct, array_like=True, omit_defaults=True, gc=False):
    """One open window, as far as its members have been read."""

    version: bytes  # of the window step that opened it
    slot: int
    first: bytes  # positions
    last: bytes
    start: int  # the first and last publish times
    latest: int
    first_due: int
    last_due: int
    max_due: int
    opened: int  # when its first member arrived
    alarm: int | None = None  # when its kind next fires it, and why
    trigger: Trigger = Trigger.DUE
    count: int = 0  # members since it opened
    held: int = 0  # members since it was last reset, and their size
    size: int = 0
    tick: int | None = None  # when trigger-periodically next fires it
    flushed: bytes = b""
    fired: bool = False  # whether an alarm has rung without ending it
    label: str = ""
    patience: int | None = None  # where a later member can simply take over: the longest that it stays open


class Member(Struct, array_like=True, omit_defaults=True, gc=False):
    message: Message
    version: bytes
    arrived: int
    start: int  # its publish time, or that of the earliest member that it superseded
    size: int
    value: Any = None  # what the reducer takes from it
    weight: int = 1  # itself, and those that it superseded
    # Set on the summary: the one member, sorted first, that stands for all those reduced so far.
    # Its value is then the accumulator.
    pane: Pane | None = None
    label: str = ""  # the value of the window's own key, where it has one

    @property
    def rank(self) -> bytes:
        return b"" if self.pane else self.message.position

    @property
    def bulk(self) -> int:
        """Roughly its stored size."""
        value = self.value
        return len(self.message.data) + 64 * len(self.message.attributes) + (len(value) if type(value) is bytes else 0)


class Queue(Struct, array_like=True, omit_defaults=True, gc=False):
    """The members that wait on one key for one window step, in one slot of time."""

    shape: bytes
    slot: int
    route: str
    number: int  # names it in the members table
    members: list[Member]  # empty while they are in that table
    stored: int = 0
    stored_bytes: int = 0
    oldest: bytes = b""  # the earliest position in it
    head: Pane | None = None  # the one window that they all form; None once only a sort can tell
    wake: int | None = None
    flush: bytes = b""  # an operator's flush of the route
    bounded: bool = False  # its windows fire when they are full, so it need not be reduced to stay small


class KeyState(Struct, array_like=True, omit_defaults=True, gc=False):
    queues: list[Queue] = []  # in order of slot
    cancelled: bytes = b""  # the position of the latest cancel
    flushes: list[bytes] = []  # the positions of the latest flushes, in order
    sent: dict[bytes, bytes] = {}  # for `last`: the position of the latest output, by shape
    next_number: int = 0

    @property
    def wake(self) -> int | None:
        soonest = None
        for queue in self.queues:
            if queue.wake is not None and (soonest is None or queue.wake < soonest):
                soonest = queue.wake
        return soonest


class Arrival(Struct, array_like=True, omit_defaults=True, gc=False):
    key: bytes
    slot: int
    member: Member


class QueueChanges(Struct):
    """Changes to the members table, by key and queue number."""

    added: list[tuple[bytes, int, Member]] = []
    consumed: dict[tuple[bytes, int], int] = {}  # how many of the page's first members to delete


# Window steps by version: today's, and those of earlier configs whose windows are still open.
Catalog = Mapping[bytes, "Window"]
