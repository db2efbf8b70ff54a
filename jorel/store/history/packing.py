"""Moving a pipeline's oldest rows of `events` into blocks. It is one transaction, so no event is lost or doubled."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import batched

from jorel.core.pipeline import Pipeline
from jorel.core.times import MINUTE, SECOND
from jorel.store import dead_letters
from jorel.store.db.arrays import bigints, byteas, texts
from jorel.store.db.codec import Damaged
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row
from jorel.store.history.blocks import Block, packed
from jorel.store.history.commits import Event, decode_events
from jorel.threads import with_rests

# A trace reads a row of every pack, so packs are large. Making one takes about three times its bytes in memory.
_PACK_BYTES = 8_000_000
_PACK_ROWS = 10_000
# What the event loop takes in or sends at once.
_READ_BYTES = 1_000_000
_READ_ROWS = 500
_WRITE_BLOCKS = 64

LOCK = "hashtext('jorel packs'), hashtext(%s)"  # the advisory lock of one pipeline's packer
_SHORT_WINDOW = MINUTE  # such events are gone before packing them would pay


def _span(pipeline: Pipeline) -> int:
    """The most time that a pack covers. A block goes with its newest event, so its oldest stays this much too long."""
    return max(pipeline.trace_window // 100, 5 * SECOND)


async def due(tx: Transaction, pipelines: Sequence[Pipeline]) -> dict[str, int]:
    """The pipelines that have a pack's worth of rows, by size or by age, and the time of the oldest row of each."""
    lasting = [pipeline for pipeline in pipelines if pipeline.trace_window > _SHORT_WINDOW]
    rows = await tx.rows(
        """
        SELECT name, oldest FROM unnest(%(names)s, %(ripe)s) AS given (name, ripe), LATERAL (
            SELECT min(at) AS oldest, count(*) AS rows, sum(size) AS bytes FROM (
                SELECT at, octet_length(entries) AS size FROM events WHERE pipeline = name ORDER BY at LIMIT %(rows)s
            ) first
        ) gathered
        WHERE oldest < ripe OR rows = %(rows)s OR bytes >= %(bytes)s
        """,
        names=texts([pipeline.name for pipeline in lasting]),
        ripe=bigints([tx.now - _span(pipeline) for pipeline in lasting]),
        rows=_PACK_ROWS,
        bytes=_PACK_BYTES,
    )
    return dict(rows)


async def pack(tx: Transaction, pipeline: Pipeline) -> bool:
    """Makes one pack if one is due and no other replica is at it, and says whether it did."""
    if tx.put_off is not None:  # the disk is full, and the blocks need room before the rows give theirs back
        return False
    if not await tx.value(f"SELECT pg_try_advisory_xact_lock({LOCK})", pipeline.name):
        return False
    if (start := (await due(tx, [pipeline])).get(pipeline.name)) is None:
        return False
    rows, size = await _take(tx, pipeline.name, start, start + _span(pipeline))
    damaged: list[Damaged] = []
    blocks = await tx.meanwhile(lambda: list(with_rests(packed(with_rests(_decoded(rows, damaged)), size))))
    dead_letters.set_aside(tx, pipeline.name, "a row of key history", damaged)
    await add_blocks(tx, pipeline.name, blocks)
    return True


async def add_blocks(tx: Transaction, pipeline: str, blocks: Sequence[Block]) -> None:
    for some in batched(blocks, _WRITE_BLOCKS, strict=False):
        shards, ats, tags, bodies = zip(*some, strict=True)
        await tx.execute(
            "INSERT INTO event_blocks (pipeline, shard, at, tags, body) SELECT %s, * FROM unnest(%s, %s, %s, %s)",
            pipeline,
            bigints(shards),
            bigints(ats),
            byteas(tags),
            byteas(bodies),
        )


async def _take(tx: Transaction, pipeline: str, start: int, end: int) -> tuple[deque[Row], int]:
    """Deletes a pack's worth of the oldest rows between two times. Returns them in order, and their bytes."""
    taken: deque[Row] = deque()
    size = 0
    while len(taken) < _PACK_ROWS and size < _PACK_BYTES:
        rows = await tx.rows(
            """
            DELETE FROM events WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM (
                    SELECT ctid, sum(size) OVER (ORDER BY at ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
                        SELECT ctid, at, octet_length(entries) AS size FROM events
                        WHERE pipeline = %s AND at BETWEEN %s AND %s ORDER BY at LIMIT %s
                    ) oldest
                ) summed WHERE bytes_before < %s
            ))
            RETURNING at, id, entries
            """,
            pipeline,
            taken[-1][0] if taken else start,
            end,
            min(_PACK_ROWS - len(taken), _READ_ROWS),
            _READ_BYTES,
        )
        if not rows:
            break
        taken += sorted(rows)
        size += sum(len(entries) for _, _, entries in rows)
    return taken, size


def _decoded(rows: deque[Row], damaged: list[Damaged]) -> Iterator[tuple[int, int, list[Event]]]:
    """Empties `rows` as it goes, to make room for the blocks."""
    while rows:
        at, commit, entries = rows.popleft()
        if isinstance(events := decode_events(entries), Damaged):
            damaged.append(events)
        else:
            yield at, commit, events
