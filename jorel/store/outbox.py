"""Writing to the outbox, the one way out."""

import os
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b

from jorel.core.message import Message
from jorel.core.plan import Destination
from jorel.store import lanes
from jorel.store.arrays import bigints, byteas
from jorel.store.codec import encode
from jorel.store.database import Transaction
from jorel.store.lanes import Lane, LaneKind, number
from jorel.store.ledger import Ledger

NewWork = dict[Lane, int]  # each lane that gained rows, and the earliest that one is due

ID_AT = 8  # in a place

_pack_place = struct.Struct("!Q12sI").pack
_lane = lru_cache(maxsize=16_384)(Lane)


async def add(tx: Transaction, pipeline: str, sends: Mapping[Destination, Sequence[Message]]) -> NewWork:
    work: NewWork = {}
    lane_ids: list[int] = []
    sequences: list[int | None] = []
    stored: list[Message] = []
    for destination, messages in sends.items():
        for kind, run in _by_kind(messages).items():
            stored += run
            lane = _lane(pipeline, destination.route, destination.topic, kind)
            dues = [message.due for message in run]
            Ledger.of(tx, pipeline).count_waiting(lane.route, dues, 1)
            earliest = min(dues)
            work[lane] = min(earliest, work.get(lane, earliest))
            lane_ids += [lane.id] * len(run)
            sequences += map(_sequence, run) if kind is LaneKind.ORDERED else [None] * len(run)
    if not stored:
        return work
    for lane in sorted(work, key=lambda lane: (lane.route, lane.id)):
        await lanes.register(tx, lane)
    await tx.execute(
        """
        INSERT INTO outbox (lane, due, sequence, series, place, position, key, message)
        SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s)
        """,
        bigints(lane_ids),
        bigints([message.due for message in stored]),
        bigints(sequences),
        bigints([message.series for message in stored]),
        byteas(_new_places(stored)),
        byteas([message.position for message in stored]),
        byteas([message.key for message in stored]),
        byteas(list(map(encode, stored))),
    )
    return work


def _by_kind(messages: Sequence[Message]) -> dict[LaneKind, Sequence[Message]]:
    unordered = [message for message in messages if not message.ordering_key and not message.series]
    groups: dict[LaneKind, Sequence[Message]] = {
        LaneKind.PLAIN: [message for message in unordered if not message.key],
        LaneKind.KEYED: [message for message in unordered if message.key],
        LaneKind.ORDERED: [message for message in messages if message.ordering_key or message.series],
    }
    return {kind: group for kind, group in groups.items() if group}


def _sequence(message: Message) -> int | None:
    """An ordering key, or else a series, whose stale output must not follow its fresh one."""
    if message.ordering_key:
        return number(blake2b(message.ordering_key.encode(), digest_size=8).digest())
    return message.series


def place_of(due: int, output_id: bytes = b"") -> bytes:
    """Without an id, the place just before all that are due then."""
    return due.to_bytes(ID_AT) + output_id


def _new_places(messages: list[Message]) -> list[bytes]:
    """Ids are random, but rise within a batch, which keeps the order of outputs that came from one input."""
    batch = os.urandom(12)
    return [_pack_place(message.due, batch, index) for index, message in enumerate(messages)]
