"""Single messages as a scan finds them. A scan takes no lock, so any of them may have changed by now."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from jorel.core.effects import DeadLetter
from jorel.core.envelope import Envelope
from jorel.core.key_state import Member, Queue
from jorel.errors import JorelError
from jorel.store.db.codec import Damaged, decoder, encode
from jorel.store.outbox.in_flight import LockedOutput
from jorel.store.outbox.lanes import Lane

NEVER = 2**63 - 1
SCAN_ROWS = 4_000
SCAN_BYTES = 8_000_000

_Number = Annotated[int, Meta(ge=-NEVER, le=NEVER)]


class AsOf(NamedTuple):
    """When a count began."""

    snapshot: str | None = None
    time: int = NEVER


class Place(Struct, array_like=True, order=True, frozen=True, gc=False):
    """Where a window is in a scan, or with the last two fields one of its members."""

    wake: _Number = -1  # zero in a scan that goes by key
    key: bytes = b""
    number: _Number = 0
    rank: bytes = b""
    arrival: _Number = -NEVER  # a member in its key's row counts back from the end, which taking earlier ones keeps

    @property
    def window(self) -> Place:
        return Place(self.wake, self.key, self.number)


_decode_place: Callable[[bytes], Place | Damaged] = decoder(Place)
_decode_id: Callable[[bytes], int | Damaged] = decoder(int)


def as_cursor(place: Place | int) -> bytes:
    return encode(place)


def place_in(cursor: bytes) -> Place:
    return _checked(_decode_place(cursor)) if cursor else Place()


def id_in(cursor: bytes) -> int:
    return min(_checked(_decode_id(cursor)), NEVER) if cursor else 0


def _checked[T](decoded: T | Damaged) -> T:
    if isinstance(decoded, Damaged):
        raise JorelError("that is not a cursor that an earlier answer gave")
    return decoded


class Stored(Struct, gc=False):
    place: bytes  # from which its scan can go on
    pipeline: str
    route: str
    due: int | None
    message: Envelope
    is_intact: bool
    is_counted: bool  # it was there when the count began


class StoredOutput(Stored):
    """Its place is its sort key."""

    lane: Lane
    order_group: int | None

    @property
    def name(self) -> LockedOutput:
        return LockedOutput(self.lane.id, self.place, self.due or 0, self.order_group, self.route)


class StoredMember(Stored):
    at: Place
    queue: Queue
    member: Member
    is_cancelled: bool  # by a mark, and the timer has yet to drop it


class StoredLetter(Stored):
    id: int
    letter: DeadLetter


class HandedOver(Stored):
    id: int
    index: int  # among its handover's messages
    member: Member | None


class Chosen(NamedTuple):
    stored: Stored
    rest: Envelope | Member | None = None  # what is stored in its stead


def if_it_fits(column: str, order: str) -> str:
    """SQL for the column, which is null in the rows that follow the first SCAN_BYTES."""
    before = f"sum(octet_length({column})) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - octet_length({column})"
    return f"CASE WHEN {before} < {SCAN_BYTES} THEN {column} END"
