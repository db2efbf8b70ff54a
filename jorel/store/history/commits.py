"""One commit's events, as they are stored until they are packed."""

from itertools import chain
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from jorel.core.effects import Effects, Outcome
from jorel.core.envelope import KEY_PREFIX_BYTES
from jorel.store.db.codec import clean, decoder, encode, intact
from jorel.store.db.connections import Transaction
from jorel.store.history import links
from jorel.store.history.links import Link

# Far past the year 9999, and near enough that the difference of two times fits a block's 64 bits.
_TIME_LIMIT = 1 << 61
_POSITION_LIMIT = _TIME_LIMIT.to_bytes(8)


class Event(Struct, array_like=True, gc=False):
    """One outcome, and the keyed messages that had it. Whatever decodes can be packed."""

    outcome: Outcome
    route: str
    detail: str
    keys: list[Annotated[bytes, Meta(min_length=KEY_PREFIX_BYTES)]]
    positions: list[Annotated[bytes, Meta(min_length=10)]]
    dues: list[Annotated[int, Meta(gt=-_TIME_LIMIT, lt=_TIME_LIMIT)]]

    def __post_init__(self) -> None:
        if not len(self.keys) == len(self.positions) == len(self.dues) or max(self.positions) > _POSITION_LIMIT:
            raise ValueError("these are not the keys, positions and due times of some messages")


class KeyEvent(NamedTuple):
    """One outcome of one message."""

    at: int
    commit: int  # the id that its row in `events` had, which orders the commits of one instant
    outcome: Outcome
    route: str
    detail: str
    key: bytes
    position: bytes
    due: int
    link: Link | None = None  # where it is not an outcome, but a change of key

    def opened(self) -> KeyEvent:
        """With its link taken out of its position. Only an event that is not opened can be packed again."""
        position, link = links.opened(self.outcome, self.detail, self.position)
        return self._replace(position=position, link=link) if link else self


decode_events = decoder(list[Event])


def add(tx: Transaction, pipeline: str, effects: Effects) -> None:
    events = []
    changes = links.as_events(effects.key_changes) if effects.key_changes else ()
    for (outcome, route, detail), counted in chain(effects.outcomes.items(), changes):
        if keys := [each.key for each in counted if each.key]:
            keyed = counted if len(keys) == len(counted) else [each for each in counted if each.key]
            positions, dues = [each.position for each in keyed], [each.due for each in keyed]
            events.append((outcome, route, clean(detail), keys, positions, dues))  # an Event, without its checks
    if events:
        tx.write("INSERT INTO events (at, pipeline, entries) VALUES (%s, %s, %s)", tx.now, pipeline, encode(events))


def events_of(prefix: bytes, at: int, commit: int, entries: bytes) -> list[KeyEvent]:
    """Those of a row's events whose keys have this prefix. A damaged row has none."""
    no_events: list[Event] = []
    return [
        KeyEvent(at, commit, each.outcome, each.route, each.detail, key, each.positions[n], each.dues[n])
        for each in intact(decode_events(entries), no_events)
        for n, key in enumerate(each.keys)
        if key.startswith(prefix)
    ]
