"""The transaction that an ack waits for: drop what has taken effect before, and store the effects of the rest."""

from jorel.core.duplicates import first_claims, losers
from jorel.core.health import MAX_LAG
from jorel.core.message import digest, time_of
from jorel.core.pipeline import Pipeline
from jorel.core.plan import Plan
from jorel.store import health, keys
from jorel.store.arrays import byteas
from jorel.store.database import Transaction
from jorel.store.effects import Applied


async def ingest(tx: Transaction, pipeline: Pipeline, source: str, positions: list[bytes], plan: Plan) -> Applied:
    """`positions` are those of the plan's inputs, in order."""
    seen = await health.read(tx, pipeline.name)
    clock = seen.clock_at(tx.now)
    suffix = digest(pipeline.name, source)[:6]
    repeated = await _repeated(tx, pipeline, clock, [position + suffix for position in positions])
    duplicates = {receipt[: -len(suffix)] for receipt in repeated}
    oldest = next((position for position in positions if position not in duplicates), None)
    if plan.dedup_ids:
        first = first_claims(plan, duplicates)
        duplicates |= losers(plan, first, await _repeated(tx, pipeline, clock, sorted(first)))
    applied = await keys.apply(tx, pipeline.name, pipeline.windows, plan.without(duplicates), clock)
    if oldest and tx.now - time_of(oldest) > MAX_LAG:
        await health.mark_behind(tx, pipeline.name, seen)
    return applied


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
