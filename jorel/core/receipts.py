"""Receipts, by which a redelivered input is known.

Two inputs from one source are the same message if they have the same id, and either the same publish time, or the same
content and publish times that differ by no more than the source's drift. The id alone would not do, since an emulator
gives out its ids again after a restart. Nor would the id with the publish time, since Pub/Sub has been seen to
redeliver a message with another publish time.

A row for each input would cost more than storing the input. So a batch files one row for each period in which its
inputs were published, and reads the rows of the periods in which a copy of one could lie. That is little for a batch
whose inputs were published close together. One that spans many periods, as in a shuffled backlog, would read too much.
It files each input under a shard of its id, and reads only those shards and the rows that have none.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import compress, groupby, starmap
from typing import Any, NamedTuple
from zlib import crc32

from jorel.core.envelope import Envelope, hashed_number, id_of
from jorel.core.times import SECOND

PUBSUB_DRIFT = SECOND  # no emulator restarts in less

_PERIOD_BITS = 21  # about 2 s
_MOST_PERIODS = 16  # in a batch that files no shards
_NO_SHARD, _LAST_SHARD = -1, (1 << 15) - 1
_DETAIL = struct.Struct("!IH")  # the low bits of the publish time, and a checksum of the content
_LOW_BITS = (1 << 32) - 1

_Detail = tuple[int, int]
Cell = tuple[int, int, int]  # a period, with a first and a last shard


class Origin(NamedTuple):
    """Where inputs come from."""

    name: str  # what their ids are unique within
    drift: int = 0  # how far apart the publish times of one message can be
    can_lag: bool = False  # whether it may deliver a message long after its publish time


class Row(NamedTuple):
    period: int
    shard: int
    ids: list[int]  # a hash of each input's
    details: bytes


class Receipts:
    """Those of one batch, which is in order. Periods and shards are within the batch's origin."""

    def __init__(self, inputs: Sequence[Envelope], drift: int) -> None:
        self._inputs, self._drift = inputs, drift
        self._ids = [hashed_number(id_of(message.position)) for message in inputs]
        self._distinct = set(self._ids)
        self._details = [
            (
                message.publish_time & _LOW_BITS,
                crc32(message.data, crc32("\0".join(sorted(message.attributes.values())).encode())) & 0xFFFF,
            )
            for message in inputs
        ]
        self._periods = [message.publish_time >> _PERIOD_BITS for message in inputs]
        self._has_shards = len(set(self._periods)) > _MOST_PERIODS

    def to_read(self) -> list[Cell]:
        firsts = [(message.publish_time - self._drift) >> _PERIOD_BITS for message in self._inputs]
        lasts = [(message.publish_time + self._drift) >> _PERIOD_BITS for message in self._inputs]
        if not self._has_shards:
            return [(period, _NO_SHARD, _LAST_SHARD) for period in {*firsts, *lasts}]
        shards = [number & _LAST_SHARD for number in self._ids]
        cells = {*zip(firsts, shards, strict=True), *zip(lasts, shards, strict=True)}
        cells.update([(period, _NO_SHARD) for period in {*firsts, *lasts}])
        return [(period, shard, shard) for period, shard in sorted(cells)]

    def shares_an_id(self, filed: Iterable[set[int]]) -> bool:
        return not all(map(self._distinct.isdisjoint, filed))

    def repeats(self, filed: Iterable[Row]) -> set[bytes]:
        """The positions of the inputs that repeat one in these rows, or an earlier one of the batch."""
        ids = self._distinct
        seen: dict[int, list[_Detail]] = defaultdict(list)
        for row in filed:
            if not ids.isdisjoint(row.ids):
                for number, detail in zip(row.ids, _DETAIL.iter_unpack(row.details), strict=True):
                    if number in ids:
                        seen[number].append(detail)
        found = set()
        if seen or len(ids) < len(self._ids):
            for message, number, detail in zip(self._inputs, self._ids, self._details, strict=True):
                if any(self._is_same(detail, other) for other in seen[number]):
                    found.add(message.position)
                else:
                    seen[number].append(detail)
        return found

    def to_file(self, repeats: Set[bytes]) -> Iterator[Row]:
        shards = [number & _LAST_SHARD for number in self._ids] if self._has_shards else [_NO_SHARD] * len(self._ids)
        columns: list[list[Any]] = [list(zip(self._periods, shards, strict=True)), self._ids, self._details]
        if repeats:
            is_fresh = [message.position not in repeats for message in self._inputs]
            columns = [list(compress(column, is_fresh)) for column in columns]
        (places, ids, details), start = columns, 0
        for (period, shard), alike in groupby(places):
            end = start + len(list(alike))
            yield Row(period, shard, ids[start:end], b"".join(starmap(_DETAIL.pack, details[start:end])))
            start = end

    def _is_same(self, one: _Detail, other: _Detail) -> bool:
        apart = min((one[0] - other[0]) & _LOW_BITS, (other[0] - one[0]) & _LOW_BITS)
        return not apart or (apart <= self._drift and one[1] == other[1])
