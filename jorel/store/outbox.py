"""Writing to the outbox, the one way out."""

import os
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby

from jorel.core.message import Message, digest
from jorel.core.plan import Destination
from jorel.store import lanes
from jorel.store.arrays import bigints, byteas
from jorel.store.codec import encode
from jorel.store.database import Transaction
from jorel.store.lanes import Lane, LaneKind, number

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
        stored += messages
        for kind, run in _runs(destination, messages):
            lane = _lane(pipeline, destination.route, destination.topic, kind)
            earliest = min([message.due for message in run])
            work[lane] = min(earliest, work.get(lane, earliest))
            lane_ids += [lane.id] * len(run)
            sequences += map(_sequence, run) if kind is LaneKind.ORDERED else [None] * len(run)
    if not stored:
        return work
    for lane in sorted(work, key=lambda lane: (lane.route, lane.id)):
        await lanes.register(tx, lane)
    await tx.execute(
        """
        INSERT INTO outbox (lane, due, sequence, place, position, key, message)
        SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s)
        """,
        bigints(lane_ids),
        bigints([message.due for message in stored]),
        bigints(sequences),
        byteas(_new_places(stored)),
        byteas([message.position for message in stored]),
        byteas([message.key for message in stored]),
        byteas(list(map(encode, stored))),
    )
    return work


def _runs(destination: Destination, messages: Sequence[Message]) -> list[tuple[LaneKind, Sequence[Message]]]:
    """The messages in their order, cut wherever the kind of lane changes."""
    keyed = LaneKind.ORDERED if destination.latest_only else LaneKind.KEYED
    ordered, plain = LaneKind.ORDERED, LaneKind.PLAIN
    kinds = [ordered if message.ordering_key else keyed if message.key else plain for message in messages]
    runs, start = [], 0
    for kind, same in groupby(kinds):
        end = start + len(list(same))
        runs.append((kind, messages[start:end]))
        start = end
    return runs


def _sequence(message: Message) -> int:
    """An ordering key, or else a key whose stale output must not follow its fresh one."""
    return number(digest(message.ordering_key) if message.ordering_key else digest((message.key or b"").hex()))


def place_of(due: int, output_id: bytes = b"") -> bytes:
    """Without an id, the place just before all that are due then."""
    return due.to_bytes(ID_AT) + output_id


def _new_places(messages: list[Message]) -> list[bytes]:
    """Ids are random, but rise within a batch, which keeps the order of outputs that came from one input."""
    batch = os.urandom(12)
    return [_pack_place(message.due, batch, index) for index, message in enumerate(messages)]
