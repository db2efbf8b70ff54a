"""Receipts, by which a redelivered input is known.

Two inputs from one source are the same message if they have the same id, and either the same publish time, or the same
content and publish times that differ by no more than the source's drift. The id alone would not do, since an emulator
gives out its ids again after a restart. Nor would the id with the publish time, since Pub/Sub has been seen to
redeliver a message with another publish time.

A row for each input would cost more than storing the input. So inputs share a row if they were published in the same
period and their ids differ only in the last two characters, as the ids of one publish request do. An input near the
end of a period is filed in both periods, so that two copies of it always meet in some row.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple
from zlib import crc32

from jorel.core.envelope import Envelope, id_of
from jorel.core.times import SECOND

PUBSUB_DRIFT = SECOND  # no emulator restarts in less

_PERIOD_BITS = 24  # about 17 s
_ENTRY = struct.Struct("!2sIH")  # the end of the id, the low bits of the publish time, and a checksum of the content
_LOW_BITS = (1 << 32) - 1

_Entry = tuple[bytes, int, int]


class Origin(NamedTuple):
    """Where inputs come from."""

    name: str  # what their ids are unique within
    drift: int = 0  # how far apart the publish times of one message can be
    can_lag: bool = False  # whether it may deliver a message long after its publish time


def whole_entries(filed: bytes) -> bytes:
    """Raises ValueError for what cannot be a stored row."""
    if len(filed) % _ENTRY.size:
        raise ValueError("it ends in the middle of an entry")
    return filed


class Receipts:
    """Those of one batch. Rows are named within the batch's origin."""

    def __init__(self, inputs: Iterable[Envelope], drift: int) -> None:
        self._drift = drift
        self.rows: dict[bytes, list[tuple[_Entry, bytes]]] = defaultdict(list)  # each entry with its input's position
        rows, margin = self.rows, drift // 2
        for message in inputs:
            name, time = id_of(message.position), message.publish_time
            checksum = crc32(message.data, crc32("\0".join(sorted(message.attributes.values())).encode()))
            entry = (name[-2:].ljust(2, b"\0"), time & _LOW_BITS, checksum & 0xFFFF), message.position
            period = (time - margin) >> _PERIOD_BITS
            rows[period.to_bytes(5, signed=True) + name[:-2]].append(entry)
            if (time + margin) >> _PERIOD_BITS != period:
                rows[(period + 1).to_bytes(5) + name[:-2]].append(entry)

    def repeats(self, filed: Mapping[bytes, bytes], only: Iterable[bytes] | None = None) -> set[bytes]:
        """The positions of the inputs that repeat one in these stored rows, or an earlier one of the batch.

        With `only`, it looks at those rows alone.
        """
        found = set()
        for row in self.rows if only is None else only:
            if len(entries := self.rows[row]) > 1 or row in filed:
                seen = defaultdict(list)
                for earlier in _ENTRY.iter_unpack(filed.get(row, b"")):
                    seen[earlier[0]].append(earlier)
                for entry, position in entries:
                    if (alike := seen[entry[0]]) and any(self._is_same(entry, other) for other in alike):
                        found.add(position)
                    else:
                        alike.append(entry)
        return found

    def to_file(self, repeats: Set[bytes]) -> dict[bytes, bytes]:
        """The entries to append to each row."""
        pack = _ENTRY.pack
        return {
            row: packed
            for row, entries in self.rows.items()
            if (packed := b"".join([pack(*entry) for entry, position in entries if position not in repeats]))
        }

    def _is_same(self, one: _Entry, other: _Entry) -> bool:
        apart = min((one[1] - other[1]) & _LOW_BITS, (other[1] - one[1]) & _LOW_BITS)
        return not apart or (apart <= self._drift and one[2] == other[2])
