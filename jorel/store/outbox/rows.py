"""Writing to the outbox, the one way out."""

import os
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from jorel.core.effects import Effects
from jorel.core.envelope import Envelope
from jorel.core.outputs import order_group
from jorel.store.db.arrays import bigints, byteas
from jorel.store.db.codec import encode, encode_back, encode_front
from jorel.store.db.connections import Transaction
from jorel.store.outbox import lanes
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.stats import Stats

NewWork = dict[Lane, int]  # each lane that gained rows, and the earliest that one is due

# Where the rows with some lanes and sort keys lie. As a join or with ANY, it can be planned as a scan of a lane.
ADDRESSES = """
    ARRAY(
        SELECT (SELECT ctid FROM outbox WHERE lane = named.lane AND sort_key = named.sort_key)
        FROM (SELECT unnest(%s), unnest(%s)) AS named (lane, sort_key)
    )
"""

_pack_sort_key = struct.Struct("!Q12sI").pack
_lane = lru_cache(maxsize=16_384)(Lane)

_COLUMNS = "lane, due, order_group, series, sort_key, position, key, exempt, rate_group"
_ARRAYS = ", ".join(["unnest(%s)"] * 9)
_INSERT = f"INSERT INTO outbox ({_COLUMNS}, message) SELECT {_ARRAYS}, unnest(%s)"
_INSERT_FROM_PIECES = f"""
    INSERT INTO outbox ({_COLUMNS}, message)
    SELECT {_COLUMNS}, fronts.piece || backs.piece
    FROM (SELECT {_ARRAYS}, unnest(%s), unnest(%s)) AS copies ({_COLUMNS}, front, back)
        JOIN unnest(%s) WITH ORDINALITY AS fronts (piece, front) USING (front)
        JOIN unnest(%s) WITH ORDINALITY AS backs (piece, back) USING (back)
"""


def add_outputs(tx: Transaction, pipeline: str, effects: Effects) -> NewWork:
    work: NewWork = {}
    lane_ids: list[int] = []
    order_groups: list[int | None] = []
    stored: list[Envelope] = []
    for (route, destination), messages in effects.sends.items():
        for kind, run in _by_kind(messages).items():
            lane, dues = _lane(pipeline, route, destination, kind), [message.due for message in run]
            Stats.of(tx, pipeline).count_waiting(route, dues, 1)
            work[lane] = min(dues)
            stored += run
            lane_ids += [lane.id] * len(run)
            order_groups += map(order_group, run) if kind is LaneKind.ORDERED else [None] * len(run)
    if stored:
        lanes.register(tx, work)
        is_fanned_out = len(effects.sends) > 1 and len({id(message.data) for message in stored}) < len(stored)
        tx.write(
            _INSERT_FROM_PIECES if is_fanned_out else _INSERT,
            bigints(lane_ids),
            bigints([message.due for message in stored]),
            bigints(order_groups),
            bigints([message.series for message in stored]),
            byteas(_new_sort_keys(stored)),
            byteas([message.position for message in stored]),
            byteas([message.key for message in stored]),
            byteas([message.exempt or None for message in stored]),
            bigints([message.rate_group for message in stored]),
            *(_in_pieces(stored) if is_fanned_out else [byteas(list(map(encode, stored)))]),
        )
    return work


def add_work(work: NewWork, more: NewWork) -> None:
    for lane, due in more.items():
        work[lane] = min(due, work.get(lane, due))


def _by_kind(messages: Sequence[Envelope]) -> dict[LaneKind, list[Envelope]]:
    plain, keyed, ordered = [], [], []
    for message in messages:
        if message.ordering_key or message.series:
            ordered.append(message)
        elif message.key:
            keyed.append(message)
        else:
            plain.append(message)
    runs = {LaneKind.PLAIN: plain, LaneKind.KEYED: keyed, LaneKind.ORDERED: ordered}
    return {kind: run for kind, run in runs.items() if run}


def _in_pieces(messages: list[Envelope]) -> list[object]:
    """Each message's front and back as numbers, and then the pieces that they number. A body is sent only once."""
    bodies = {id(message.data): message.data for message in messages}
    distinct = {id(message): message for message in messages}
    fronts, backs = dict(zip(bodies, count(1))), dict(zip(distinct, count(1)))
    return [
        bigints([fronts[id(message.data)] for message in messages]),
        bigints([backs[id(message)] for message in messages]),
        byteas(list(map(encode_front, bodies.values()))),
        byteas(list(map(encode_back, distinct.values()))),
    ]


def _new_sort_keys(messages: list[Envelope]) -> list[bytes]:
    """Ids are random, but rise within a batch, which keeps the order of outputs that came from one input."""
    batch = os.urandom(12)
    return [_pack_sort_key(message.due, batch, index) for index, message in enumerate(messages)]
