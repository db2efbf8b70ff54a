"""Storing receipts, whose rules are in `core/receipts.py`, and the publishers' own dedup ids."""

from collections.abc import Collection
from functools import lru_cache
from itertools import accumulate

from jorel.core.envelope import digest
from jorel.core.pipeline import Pipeline
from jorel.core.receipts import Origin, Receipts, Row
from jorel.store.db.arrays import bigints, byteas
from jorel.store.db.connections import Transaction
from jorel.store.ingest import watermarks

_WANTED = """
    (SELECT unnest(%(periods)s), unnest(%(firsts)s), unnest(%(lasts)s)) AS wanted (period, first, last), LATERAL (
        SELECT * FROM receipts WHERE origin = %(origin)s AND period = wanted.period AND shard BETWEEN first AND last
        OFFSET 0
    ) filed
"""
_LOOK_UP = f"SELECT number, received, filed.period, shard, ids, details FROM {_WANTED}"
# If a row that came after the lookup has one of these ids, the origin is left out. That fails the transaction without
# another round trip, and it starts again.
_FILE = f"""
    INSERT INTO receipts (origin, received, pipeline, period, shard, ids, details)
    SELECT (
        SELECT CASE WHEN bool_or(id IN (SELECT unnest(%(ids)s))) IS NOT TRUE THEN %(origin)s END
        FROM (SELECT unnest(ids) FROM {_WANTED} WHERE number > %(seen)s) AS later (id)
    ), %(received)s, %(pipeline)s, period, shard, (%(ids)s)[after + 1:last], details
    FROM (SELECT unnest(%(its_period)s), unnest(%(shard)s), unnest(%(after)s), unnest(%(last)s), unnest(%(details)s))
        AS new (period, shard, after, last, details)
"""


class StoredReceipts:
    """An origin's rows are numbered under a lock that lasts until the commit, so they appear in order of number."""

    def __init__(self, pipeline: Pipeline, origin: Origin, receipts: Receipts) -> None:
        self._pipeline, self._receipts, self._origin = pipeline, receipts, _number_of(pipeline.name, origin.name)
        columns = zip(*receipts.to_read(), strict=True)
        self._wanted = dict(zip(("periods", "firsts", "lasts"), map(bigints, columns), strict=True))
        self._redelivered: set[bytes] = set()
        self._seen = self._clock = 0

    async def look_up(self, tx: Transaction) -> set[bytes]:
        """The positions of the redeliveries. This takes no lock: `file` finds out if another batch came meanwhile."""
        asked = tx.ask(_LOOK_UP, origin=self._origin, **self._wanted)
        self._clock = await watermarks.dedup_clock(tx, self._pipeline.name)
        rows, cutoff = await tx.answer(asked), self._clock - self._pipeline.dedup_window
        self._seen = max([row[0] for row in rows], default=0)
        self._redelivered = self._receipts.repeats([Row._make(row[2:]) for row in rows if row[1] >= cutoff])
        return self._redelivered

    def file(self, tx: Transaction) -> None:
        """Must go in the commit's round trip, since all the origin's other batches wait for its lock."""
        if rows := list(self._receipts.to_file(self._redelivered)):
            periods, shards, ids, details = zip(*rows, strict=True)
            ends = list(accumulate(map(len, ids), initial=0))
            tx.write("SELECT pg_advisory_xact_lock(%s::bigint)", self._origin)
            tx.write(
                _FILE,
                origin=self._origin,
                seen=self._seen,
                received=self._clock,
                pipeline=self._pipeline.name,
                ids=bigints([number for numbers in ids for number in numbers]),
                its_period=bigints(periods),
                shard=bigints(shards),
                after=bigints(ends[:-1]),
                last=bigints(ends[1:]),
                details=byteas(details),
                **self._wanted,
            )


@lru_cache(maxsize=1024)
def _number_of(pipeline: str, origin: str) -> int:
    return int.from_bytes(digest(pipeline, origin)[:6])


async def claim_dedup_ids(tx: Transaction, pipeline: Pipeline, ids: Collection[bytes]) -> set[bytes]:
    """Returns those that were taken already."""
    if not ids:
        return set()
    clock = await watermarks.dedup_clock(tx, pipeline.name)
    rows = await tx.rows(
        """
        INSERT INTO dedup_ids AS old (id, pipeline, received) SELECT unnest(%s), %s, %s
        ON CONFLICT (id) DO UPDATE SET received = excluded.received WHERE old.received < %s
        RETURNING id
        """,
        byteas(sorted(ids)),
        pipeline.name,
        clock,
        clock - pipeline.dedup_window,
    )
    return set(ids).difference([claimed for (claimed,) in rows])
