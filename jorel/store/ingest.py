"""The transaction that an ack waits for: drop what has taken effect before, and store the effects of the rest."""

from jorel.core.health import MAX_LAG
from jorel.core.message import digest, time_of
from jorel.core.pipeline import Pipeline
from jorel.core.plan import Plan
from jorel.store import health
from jorel.store.arrays import byteas
from jorel.store.database import Transaction
from jorel.store.effects import Applied, record


async def ingest(tx: Transaction, pipeline: Pipeline, source: str, positions: list[bytes], plan: Plan) -> Applied:
    """`positions` are those of the plan's inputs, in order."""
    seen = await health.read(tx, pipeline.name)
    clock = seen.clock_at(tx.now)
    suffix = digest(pipeline.name, source)[:6]
    repeated = await _repeated(tx, pipeline, clock, [position + suffix for position in positions])
    duplicates = {receipt[: -len(suffix)] for receipt in repeated}
    oldest = next((position for position in positions if position not in duplicates), None)
    duplicates |= await _claim_dedup_ids(tx, pipeline, clock, plan, duplicates)
    applied = await record(tx, pipeline.name, plan.without(duplicates))
    if oldest and tx.now - time_of(oldest) > MAX_LAG:
        await health.mark_behind(tx, pipeline.name, seen)
    return applied


async def _claim_dedup_ids(tx: Transaction, pipeline: Pipeline, clock: int, plan: Plan, skip: set[bytes]) -> set[bytes]:
    """Returns the positions of inputs whose id another has claimed."""
    claims = {position: dedup_id for position, dedup_id in plan.dedup_ids.items() if position not in skip}
    if not claims:
        return set()
    first = {dedup_id: position for position, dedup_id in reversed(claims.items())}
    taken = await _repeated(tx, pipeline, clock, sorted(first))
    return {position for position, dedup_id in claims.items() if dedup_id in taken or first[dedup_id] != position}


async def _repeated(tx: Transaction, pipeline: Pipeline, clock: int, receipts: list[bytes]) -> set[bytes]:
    """Files the receipts, and returns those that were on file already."""
    fresh = await tx.value(
        """
        WITH fresh AS (
            INSERT INTO receipts (id, pipeline, received) SELECT unnest(%s), %s, %s
            ON CONFLICT (id) DO UPDATE SET received = excluded.received WHERE receipts.received < %s
            RETURNING id
        )
        SELECT coalesce(array_agg(id), '{}') FROM fresh HAVING count(*) < %s
        """,
        byteas(receipts),
        pipeline.name,
        clock,
        clock - pipeline.dedup_window,
        len(receipts),
    )
    return set() if fresh is None else set(receipts).difference(fresh)
