"""The transaction that an ack waits for: drop what has taken effect before, and store the effects of the rest."""

from jorel.core.duplicates import first_claims, losers
from jorel.core.health import MAX_LAG
from jorel.core.message import time_of
from jorel.core.pipeline import Pipeline
from jorel.core.plan import Plan
from jorel.store import health, keys
from jorel.store.database import Transaction
from jorel.store.effects import Applied
from jorel.store.receipts import Receipts, claim_dedup_ids


async def ingest(tx: Transaction, pipeline: Pipeline, source: str, positions: list[bytes], plan: Plan) -> Applied:
    """`positions` are those of the plan's inputs, in order."""
    seen = await health.read(tx, pipeline.name)
    clock = seen.clock_at(tx.now)
    receipts = await Receipts.look_up(tx, pipeline, source, clock, positions)
    duplicates = receipts.redelivered
    if plan.dedup_ids:
        first = first_claims(plan, duplicates)
        duplicates = duplicates | losers(plan, first, await claim_dedup_ids(tx, pipeline, clock, first))
    applied = await keys.apply(tx, pipeline.name, pipeline.windows, plan.without(duplicates), clock)
    await receipts.file(tx)
    oldest = next((position for position in positions if position not in receipts.redelivered), None)
    if oldest and tx.now - time_of(oldest) > MAX_LAG:
        await health.mark_behind(tx, pipeline.name, seen)
    return applied
