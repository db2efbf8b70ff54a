"""The transaction that an ack waits for: drop what has taken effect before, and commit the effects of the rest."""

from jorel.core.progress import MAX_LAG
from jorel.core.receipts import Origin, Receipts
from jorel.core.routing import Routed
from jorel.store.commit import Committed, commit
from jorel.store.db.connections import Transaction
from jorel.store.ingest import progress
from jorel.store.ingest.receipts import StoredReceipts, claim_dedup_ids
from jorel.store.pipelines.route_versions import RouteVersions


async def ingest(tx: Transaction, routes: RouteVersions, origin: Origin, routed: Routed) -> Committed:
    pipeline = routes.pipeline
    receipts = StoredReceipts(pipeline, origin, Receipts(routed.inputs, origin.drift))
    redelivered = await receipts.look_up(tx)
    taken = await claim_dedup_ids(tx, pipeline, routed.dedup_claims(redelivered))
    committed = await commit(tx, pipeline.name, routed.fresh_effects(redelivered, taken), routes.windows)
    await receipts.file(tx)
    oldest = next((message for message in routed.inputs if message.position not in redelivered), None)
    if oldest and tx.now - oldest.publish_time > MAX_LAG:
        await progress.mark_behind(tx, pipeline.name)
    return committed
