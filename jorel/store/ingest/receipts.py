"""Storing receipts, whose rules are in `core/receipts.py`, and the publishers' own dedup ids."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any

from jorel.core.envelope import digest
from jorel.core.pipeline import Pipeline
from jorel.core.receipts import Cell, Origin, Receipts, Row
from jorel.store.db.arrays import bigints, byteas
from jorel.store.db.connections import Transaction
from jorel.store.ingest import watermarks

_WANTED = """
    (SELECT unnest(%(periods)s), unnest(%(firsts)s), unnest(%(lasts)s), unnest(%(seen)s))
        AS wanted (period, first, last, seen),
    LATERAL (
        SELECT * FROM receipts
        WHERE origin = %(origin)s AND period = wanted.period AND shard BETWEEN first AND last AND number > seen
        OFFSET 0
    ) filed
"""
_NEW_IDS = f"SELECT filed.period, first, last, number, ids FROM {_WANTED}"
_WHOLE = f"SELECT filed.period, shard, ids, details FROM {_WANTED} WHERE received >= %(cutoff)s"
# If a row that came after the lookup has one of these ids, the origin is left out. That fails the transaction without
# another round trip, and it starts again.
_FILE = f"""
    INSERT INTO receipts (origin, received, pipeline, period, shard, ids, details)
    SELECT (
        SELECT CASE WHEN bool_or(id IN (SELECT unnest(%(ids)s))) IS NOT TRUE THEN %(origin)s END
        FROM (SELECT unnest(ids) FROM {_WANTED}) AS later (id)
    ), %(received)s, %(pipeline)s, period, shard, (%(ids)s)[after + 1:last], details
    FROM (SELECT unnest(%(its_period)s), unnest(%(shard)s), unnest(%(after)s), unnest(%(last)s), unnest(%(details)s))
        AS new (period, shard, after, last, details)
"""


@dataclass(slots=True)
class _Seen:
    number: int = 0  # of the last row
    ids: set[int] = field(default_factory=set)


class RecentReceipts:
    """The ids that an origin's last batch read. The next one mostly needs the same, and reads only what is new."""

    def __init__(self) -> None:
        self._seen: dict[Cell, _Seen] = {}
        self._known: object = None

    def of(self, tx: Transaction, cells: list[Cell]) -> dict[Cell, _Seen]:
        if self._known is not tx.known:  # the database may since have been restored from an earlier time
            self._known, self._seen = tx.known, {}
        self._seen = {cell: self._seen.get(cell) or _Seen() for cell in cells}
        return self._seen


class StoredReceipts:
    """An origin's rows are numbered under a lock that lasts until the commit, so they appear in order of number."""

    def __init__(self, pipeline: Pipeline, origin: Origin, receipts: Receipts) -> None:
        self._pipeline, self._receipts, self._origin = pipeline, receipts, _number_of(pipeline.name, origin.name)
        self._cells = receipts.to_read()
        columns = map(bigints, zip(*self._cells, strict=True))
        self._wanted: dict[str, Any] = dict(zip(("periods", "firsts", "lasts"), columns, strict=True))
        self._wanted["origin"] = self._origin
        self._redelivered: set[bytes] = set()
        self._clock = 0

    async def look_up(self, tx: Transaction, recent: RecentReceipts) -> set[bytes]:
        """The positions of the redeliveries. This takes no lock: `file` finds out if another batch came meanwhile."""
        seen = recent.of(tx, self._cells)
        asked = tx.ask(_NEW_IDS, **self._wanted, seen=bigints([each.number for each in seen.values()]))
        self._clock = await watermarks.dedup_clock(tx, self._pipeline.name)
        for period, first, last, number, ids in await tx.answer(asked):
            cell = seen[period, first, last]
            cell.number = max(cell.number, number)
            cell.ids.update(ids)
        self._wanted["seen"] = bigints([each.number for each in seen.values()])
        rows: list[Row] = []
        if self._receipts.shares_an_id([each.ids for each in seen.values()]):
            from_start = self._wanted | {"seen": bigints([0] * len(seen))}
            rows = await tx.rows_of(Row, _WHOLE, cutoff=self._clock - self._pipeline.dedup_window, **from_start)
        self._redelivered = self._receipts.repeats(rows)
        return self._redelivered

    def file(self, tx: Transaction) -> None:
        """Must go in the commit's round trip, since all the origin's other batches wait for its lock."""
        if rows := list(self._receipts.to_file(self._redelivered)):
            periods, shards, ids, details = zip(*rows, strict=True)
            ends = list(accumulate(map(len, ids), initial=0))
            tx.write("SELECT pg_advisory_xact_lock(%s::bigint)", self._origin)
            tx.write(
                _FILE,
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
