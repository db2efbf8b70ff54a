"""The packed form of events. A pack of many commits is split by key into shards, and a shard is stored as blocks.

A block knows a key by the first bytes of its hash:

    byte 0       picks the shard
    bytes 1-3    are its tag, which is not compressed, so that Postgres can pass over a block that lacks the key
    bytes 4-6    are in the body

So a trace among a day's 350 million events shows those of another key about once in 200 million times.

The body is in columns, with each time as its difference from one that is usually near it. Only the split into shards
takes Python steps for each event, and that loop is most of what packing costs.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, count
from typing import NamedTuple

import msgspec

from jorel.core.effects import Outcome
from jorel.core.envelope import KEY_PREFIX_BYTES
from jorel.store.db.codec import encode, guarded, intact
from jorel.store.history import columns
from jorel.store.history.commits import Event, KeyEvent

# A small pack has few shards, since small blocks compress badly. A trace looks in one shard of each split.
_SPLITS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_LEAST_SHARD_BYTES = 28_000  # on average, before packing: about 400 events
_MOST_EVENTS = 2_000  # a hot key's shard starts another block with the first commit after this many

_TAG, _CHECK = slice(1, 4), slice(4, 7)
_HEAD_BYTES = 10  # of a position: the publish time, and the length of the id
# The time, commit, label, due time, the key's hash, the position's head and the position's length. They fill seven
# columns, of which the last holds both lengths.
_RECORD = struct.Struct(">qqqq7sx10sxxI")
_LENGTH_MASK = 0xFFFF_FFFF

_Label = tuple[Outcome, str, str, bytes]  # with the route, the detail and the key's type
_Planes = list[bytes]


class Block(NamedTuple):
    shard: int
    at: int  # of its newest event
    tags: bytes
    body: bytes


class _Body(msgspec.Struct, array_like=True, gc=False):
    size: int
    labels: dict[int, _Label]
    checks: bytes  # for each key, in the order of the tags
    # The rest have an item for each event, oldest first.
    at_steps: _Planes
    commit_steps: _Planes
    key_steps: _Planes  # of the key's place among the tags
    label_numbers: _Planes
    ages: _Planes  # the time less the publish time
    delays: _Planes  # the due time less the publish time
    lengths: _Planes
    tails: bytes  # the positions without their heads


def tag_of(prefix: bytes) -> bytes:
    return prefix[_TAG]


def shards_of(prefix: bytes) -> list[int]:
    """Every shard that can hold the key. Those of a split into n are numbered from n."""
    return [split + prefix[0] % split for split in _SPLITS]


def packed(commits: Iterable[tuple[int, int, list[Event]]], size: int) -> Iterator[Block]:
    """Takes each commit's time, id and events, oldest first, and the bytes of them all."""
    split = max(each for each in _SPLITS if each == 1 or each * _LEAST_SHARD_BYTES <= size)
    shards = [(bytearray(), bytearray()) for _ in range(split)]
    by_first_byte, record_of, next_label = shards * (256 // split), _RECORD.pack, count().__next__
    numbered: defaultdict[tuple[Outcome, str, str], dict[bytes, int]] = defaultdict(lambda: defaultdict(next_label))
    for at, commit, events in commits:
        for event in events:
            by_type = numbered[event.outcome, event.route, event.detail]
            for key, position, due in zip(event.keys, event.positions, event.dues, strict=True):
                records, tails = by_first_byte[key[0]]
                records += record_of(at, commit, by_type[key[KEY_PREFIX_BYTES:]], due, key, position, len(position))
                tails += position[_HEAD_BYTES:]
    labels = {number: (*rest, kind) for rest, by_type in numbered.items() for kind, number in by_type.items()}
    for shard, (records, tails) in enumerate(shards, split):
        while records:
            yield _block(shard, labels, _cut(records, _block_bytes(records)), tails)


def _block_bytes(records: bytearray) -> int:
    """How much of a shard's records the next block takes."""
    end = _MOST_EVENTS * _RECORD.size
    if end < len(records):
        last_commit = _RECORD.unpack_from(records, end - _RECORD.size)[1]
        while end < len(records) and _RECORD.unpack_from(records, end)[1] == last_commit:
            end += _RECORD.size
    return end


def _cut(stored: bytearray, size: int) -> bytes:
    start = bytes(stored[:size])
    del stored[:size]
    return start


def _block(shard: int, labels: dict[int, _Label], records: bytes, tails: bytearray) -> Block:
    """Takes the records' tails off the front of `tails`."""
    ats, commits, label_numbers, dues, hashes, published, lengths = columns.of_records(records, 7)
    places: defaultdict[int, int] = defaultdict(count().__next__)
    key_places = list(map(places.__getitem__, columns.numbers(hashes)))
    distinct, size = columns.of(list(places)), len(key_places)
    hash_bytes = [distinct[n :: columns.WIDTH] for n in range(columns.WIDTH)]
    body = _Body(
        size=size,
        labels={number: labels[number] for number in set(columns.numbers(label_numbers))},
        checks=columns.woven(hash_bytes[_CHECK]),
        at_steps=columns.planes(columns.steps(ats)),
        commit_steps=columns.planes(columns.steps(commits)),
        key_steps=columns.planes(columns.steps(columns.of(key_places))),
        label_numbers=columns.planes(label_numbers),
        ages=columns.planes(columns.less(ats, published)),
        delays=columns.planes(columns.less(dues, published)),
        lengths=columns.planes(lengths),
        tails=_cut(tails, (sum(columns.numbers(lengths)) & _LENGTH_MASK) - size * _HEAD_BYTES),
    )
    # With little memory zlib starts new codes often, so unlike columns do not share them. Filtering drops the short
    # matches that scattered digits have by chance, which cost more than they save.
    compressor = zlib.compressobj(4, memLevel=6, strategy=zlib.Z_FILTERED)
    compressed = compressor.compress(encode(body)) + compressor.flush()
    return Block(shard, int.from_bytes(ats[-columns.WIDTH :]), columns.woven(hash_bytes[_TAG]), compressed)


_decode = msgspec.msgpack.Decoder(_Body).decode


@guarded
def _decode_body(stored: bytes) -> _Body:
    try:
        return _decode(zlib.decompress(stored))  # zlib's checksum vouches that the columns agree
    except zlib.error as error:
        raise ValueError(error) from None


def events_of(prefix: bytes, tags: bytes, stored: bytes) -> list[KeyEvent]:
    """Those of a block's events whose keys have this prefix. A damaged block has none."""
    if not (body := intact(_decode_body(stored), None)):
        return []
    if not (own := set(_places(prefix[_TAG], tags)) & set(_places(prefix[_CHECK], body.checks))):
        return []
    return _events(body, dict.fromkeys(own, prefix))


def as_known(prefix: bytes) -> bytes:
    """The prefix with zeros for the bytes that a block does not hold."""
    return (b"\0" + prefix[_TAG] + prefix[_CHECK]).ljust(KEY_PREFIX_BYTES, b"\0")


def all_events(block: Block) -> list[KeyEvent]:
    """With their keys' prefixes `as_known`."""
    if not (body := intact(_decode_body(block.body), None)):
        return []
    starts = range(0, len(block.tags), 3)
    return _events(body, {n // 3: as_known(b"\0" + block.tags[n : n + 3] + body.checks[n : n + 3]) for n in starts})


def _events(body: _Body, own: dict[int, bytes]) -> list[KeyEvent]:
    """Takes the prefixes of the keys that are wanted, by their places."""
    ats, commits, keys = (
        list(accumulate(columns.from_planes(each, body.size)))
        for each in (body.at_steps, body.commit_steps, body.key_steps)
    )
    labels, ages, delays, lengths = (
        columns.from_planes(each, body.size) for each in (body.label_numbers, body.ages, body.delays, body.lengths)
    )
    starts = [0, *accumulate([(each & _LENGTH_MASK) - _HEAD_BYTES for each in lengths])]
    events = []
    for n in [n for n, key in enumerate(keys) if key in own]:
        outcome, route, detail, kind = body.labels[labels[n]]
        published = ats[n] - ages[n]
        position = columns.of([published, lengths[n]])[:_HEAD_BYTES] + body.tails[starts[n] : starts[n + 1]]
        due = published + delays[n]
        events.append(KeyEvent(ats[n], commits[n], outcome, route, detail, own[keys[n]] + kind, position, due))
    return events


def _places(item: bytes, items: bytes) -> Iterator[int]:
    """Where it is among items of its own length."""
    start = -1
    while (start := items.find(item, start + 1)) >= 0:
        if not start % len(item):
            yield start // len(item)
