"""Taking some keys' events out of the history.

Each transaction holds the packer's lock, and `events` is gone through before `event_blocks`. So whatever a packer moves
meanwhile is either clean already, or lands where the erase has yet to look.
"""

from collections.abc import Iterator, Set
from functools import partial
from itertools import batched
from typing import NamedTuple

from jorel.core.envelope import KEY_PREFIX_BYTES
from jorel.store.db.arrays import bigints, tids
from jorel.store.db.codec import Damaged, encode
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row
from jorel.store.history import blocks
from jorel.store.history.blocks import Block
from jorel.store.history.commits import Event, decode_events
from jorel.store.history.packing import LOCK, add_blocks

_COMMITS_AT_ONCE = 100
_BLOCKS_AT_ONCE = 200


class Progress(NamedTuple):
    shard: int = 0  # which is no shard, and stands for `events`
    at: int = -1


async def erase_some(tx: Transaction, pipeline: str, keys: Set[bytes], after: Progress) -> Progress | None:
    """Returns where to go on, unless that was all."""
    tx.write(f"SELECT pg_advisory_xact_lock({LOCK})", pipeline)
    if after.shard:
        return await _from_blocks(tx, pipeline, keys, after)
    return await _from_commits(tx, pipeline, keys, after.at)


async def _from_commits(tx: Transaction, pipeline: str, keys: Set[bytes], after: int) -> Progress:
    rows = await tx.rows(
        f"""
        SELECT at, id, entries FROM events WHERE pipeline = %s AND at > %s
        ORDER BY at FETCH FIRST {_COMMITS_AT_ONCE} ROWS WITH TIES
        """,
        pipeline,
        after,
    )
    for at, commit, entries in await tx.meanwhile(lambda: list(_cleaned_commits(rows, keys))):
        tx.write(
            "UPDATE events SET entries = %s WHERE pipeline = %s AND at = %s AND id = %s", entries, pipeline, at, commit
        )
    return Progress(0, rows[-1][0]) if len(rows) >= _COMMITS_AT_ONCE else Progress(1)


def _cleaned_commits(rows: list[Row], keys: Set[bytes]) -> Iterator[tuple[int, int, bytes]]:
    for at, commit, entries in rows:
        if isinstance(events := decode_events(entries), Damaged):
            if any(key in entries for key in keys):  # a packer would keep its bytes as a dead letter
                yield at, commit, encode([])
        elif not all(keys.isdisjoint(event.keys) for event in events):
            kept = []
            for event in events:
                columns = zip(event.keys, event.positions, event.dues, strict=True)
                if others := [each for each in columns if each[0] not in keys]:
                    kept.append((event.outcome, event.route, event.detail, *zip(*others, strict=True)))
            yield at, commit, encode(kept)


async def _from_blocks(tx: Transaction, pipeline: str, keys: Set[bytes], after: Progress) -> Progress | None:
    shards = {shard for key in keys for shard in blocks.shards_of(key) if shard >= after.shard}
    rows = await tx.rows(
        f"""
        SELECT shard, at, address, tags FROM unnest(%(shards)s) WITH ORDINALITY AS wanted (shard, number), LATERAL (
            SELECT at, tidsend(ctid) AS address, tags FROM event_blocks
            WHERE shard = wanted.shard AND pipeline = %(pipeline)s
                AND at > CASE WHEN wanted.shard = %(shard)s THEN %(at)s::bigint ELSE -1 END
            ORDER BY at FETCH FIRST {_BLOCKS_AT_ONCE} ROWS WITH TIES
        ) block
        ORDER BY number, at FETCH FIRST {_BLOCKS_AT_ONCE} ROWS WITH TIES
        """,
        shards=bigints(sorted(shards)),
        pipeline=pipeline,
        **after._asdict(),
    )
    sought = {tuple(blocks.tag_of(key)) for key in keys}
    tagged = await tx.meanwhile(
        lambda: [row[2] for row in rows if not sought.isdisjoint(batched(row[3], 3, strict=False))]
    )
    if tagged:
        taken = await tx.rows_of(
            Block,
            "DELETE FROM event_blocks WHERE ctid = ANY (%s) AND pipeline = %s RETURNING shard, at, tags, body",
            tids(tagged),
            pipeline,
        )
        await add_blocks(tx, pipeline, await tx.meanwhile(partial(_cleaned_blocks, taken, keys)))
    return Progress(*rows[-1][:2]) if len(rows) >= _BLOCKS_AT_ONCE else None


def _cleaned_blocks(taken: list[Block], keys: Set[bytes]) -> list[Block]:
    """Each is packed anew, since a reason is kept once for all the events that have it. A damaged one is dropped."""
    names = {(blocks.as_known(key), key[KEY_PREFIX_BYTES:]) for key in keys}
    cleaned = []
    for block in taken:
        commits = [
            (
                each.at,
                each.commit,
                [Event(each.outcome, each.route, each.detail, [each.key], [each.position], [each.due])],
            )
            for each in blocks.all_events(block)
            if (each.key[:KEY_PREFIX_BYTES], each.key[KEY_PREFIX_BYTES:]) not in names
        ]
        cleaned += [each._replace(shard=block.shard, at=block.at) for each in blocks.packed(commits, 0)]
    return cleaned
